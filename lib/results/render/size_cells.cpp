#include "results/render/size_cells.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kvbench::results {
namespace {

constexpr double kNotableRatioGap = 0.02;

// Leaves out the references, unless there is nothing else.
Aggregates compressed_among(Aggregates aggregates) {
  const auto is_reference = [](const Aggregate* aggregate) {
    return aggregate->info().is_reference();
  };
  if (!std::ranges::all_of(aggregates, is_reference)) std::erase_if(aggregates, is_reference);
  return aggregates;
}

// Shows the range of a value over the compressed aggregates, or one value if they agree.
GridCell range_cell(const Aggregates& aggregates,
                    std::optional<double> (*value_of)(const Aggregate&),
                    std::string (*text_of)(double)) {
  std::vector<double> values;
  for (const Aggregate* aggregate : compressed_among(aggregates)) {
    if (const std::optional<double> value = value_of(*aggregate)) values.push_back(*value);
  }
  if (values.empty()) return {.text = std::string(kNothing)};
  const auto [low, high] = std::ranges::minmax(values);
  const std::string to = text_of(high);
  std::string from = text_of(low);
  if (from == to) return {.text = to, .sort_key = low};
  const size_t unit = from.find_first_of(" %");
  if (unit != std::string::npos && to.ends_with(from.substr(unit))) from.resize(unit);
  return {.text = from + '-' + to, .sort_key = low};
}

}  // namespace

std::string ratio_text(double ratio) { return fmt::format("{:.2f}", ratio); }

std::string size_heading(SizeKind kind) {
  if (kind == SizeKind::kHeld) return "cache";
  return kind == SizeKind::kRead ? "read" : "summed";
}

GridRow size_cells(const Aggregates& aggregates) {
  return {range_cell(
              aggregates, [](const Aggregate& one) { return one.measured_ratio; }, ratio_text),
          range_cell(
              aggregates, [](const Aggregate& one) { return one.size.bytes; }, bytes_text),
          range_cell(aggregates, [](const Aggregate& one) { return one.size.share; }, share_text)};
}

bool differ_in_size(const Aggregates& aggregates) {
  const auto [small, large] =
      std::ranges::minmax(compressed_among(aggregates), {}, &Aggregate::relative_size);
  return !have_like_sizes(*small, *large);
}

bool strays_from_its_ratio(const Aggregate& aggregate) {
  if (!aggregate.measured_ratio || aggregate.info().is_reference()) return false;
  if (aggregate.size.is_reader || aggregate.size.shrinks_to_budget) return false;
  if (const std::optional<double> asked = aggregate.info().compression_ratio) {
    return std::abs(*asked - *aggregate.measured_ratio) > kNotableRatioGap;
  }
  // A ratio of 0 says nothing of a press that only shrinks its entries.
  return !aggregate.info().token_budget && !aggregate.info().has_byte_budget() &&
         (*aggregate.measured_ratio != 0 || !aggregate.size.share);
}

void note_sizes(const std::vector<Aggregate>& aggregates, SizeKind kind,
                std::set<std::string>& notes) {
  const auto is_final = [](const Aggregate& aggregate) { return aggregate.size.is_final; };
  if (kind != SizeKind::kHeld) {
    notes.insert(kind == SizeKind::kRead
                     ? "Sizes are the bytes that one decoding step reads, and not those in memory."
                     : "Sizes are the bytes in memory, summed over the steps of an answer.");
  } else if (std::ranges::any_of(aggregates, is_final)) {
    notes.insert(
        std::ranges::all_of(aggregates, is_final)
            ? "Caches are measured when the answer ends."
            : "Caches are measured when the answer ends if the press evicts while decoding, "
              "or if long answers are compared with those of such a press.");
  }
  for (const Aggregate& aggregate : aggregates) {
    const double state = aggregate.mean("state_bytes").value_or(0);
    if (state == 0) continue;
    notes.insert(
        fmt::format("The recurrent layers of {} hold a further {}, which no size includes.",
                    aggregate.coords[kModel], bytes_text(state)));
  }
}

}  // namespace kvbench::results

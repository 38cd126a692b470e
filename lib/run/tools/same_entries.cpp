#include "run/tools/same_entries.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "base/errors.h"
#include "model/model.h"
#include "results/analysis/display.h"
#include "run/tools/conformance.h"

namespace kvbench::run {
namespace {

using Positions = std::vector<int32_t>;

struct KeptByPress {
  const std::string& call;
  const engine::KeptPositions& kept;
};

Positions only_in(const Positions& one, const Positions& other) {
  Positions only;
  std::ranges::set_difference(one, other, std::back_inserter(only));
  return only;
}

std::string only_line(const std::string& call, const Positions& one, const Positions& other) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> names;
  for (const int32_t position : only_in(one, other)) names.push_back(std::to_string(position));
  return fmt::format("\n    positions that only {} keeps: {} ({} of its {} entries)", call,
                     names.empty() ? "none" : results::listed(names, kMostShown), names.size(),
                     one.size());
}

std::string compare_kept(const model::Manifest& model, const KeptByPress& one,
                         const KeptByPress& other) {
  std::string first;
  size_t common = 0;
  size_t all = 0;
  for (size_t layer = 0; layer < one.kept.size(); ++layer) {
    if (!model.layers[layer].pressed) continue;
    const size_t heads = one.kept[layer].size();
    if (heads != other.kept[layer].size()) {
      return fmt::format("in layer {}: one keeps {} sets of entries, and the other {}", layer,
                         heads, other.kept[layer].size());
    }
    for (size_t head = 0; head < heads; ++head) {
      const Positions& ours = one.kept[layer][head];
      const Positions& theirs = other.kept[layer][head];
      common += ours.size() - only_in(ours, theirs).size();
      all += std::max(ours.size(), theirs.size());
      if (!first.empty() || ours == theirs) continue;
      first = fmt::format("in head {} of layer {}", head, layer) +
              only_line(one.call, ours, theirs) + only_line(other.call, theirs, ours);
    }
  }
  if (first.empty()) return "";
  // A share just below the whole must not be rounded up to it.
  const double percent =
      std::min(99.99, 100 * static_cast<double>(common) / static_cast<double>(all));
  return fmt::format("{}\n    over all layers and heads, they agree on {:.2f}% of the entries",
                     first, percent);
}

std::string budget_phrase(const presses::Budget& budget) {
  if (budget.ratio) return fmt::format("at ratio {}, ", *budget.ratio);
  return budget.tokens ? fmt::format("at a budget of {} tokens, ", *budget.tokens) : "";
}

}  // namespace

void check_comparable(const presses::ConfiguredPress& port, const presses::ConfiguredPress& other) {
  if (port.takes_budget == other.takes_budget) return;
  throw InputError(
      "--same-as: {} takes a budget and {} sets its own ratio, so they cannot be compared",
      (port.takes_budget ? port : other).spec, (port.takes_budget ? other : port).spec);
}

std::string first_difference(const model::Model& model, const presses::ConfiguredPress& port,
                             const presses::ConfiguredPress& other) {
  const std::vector<CheckedCell> ours = run_checked_cells(model, port);
  const std::vector<CheckedCell> theirs = run_checked_cells(model, other);
  constexpr std::array kMoments{std::pair("once the context is compressed", &engine::Outcome::kept),
                                std::pair("when the answer ends", &engine::Outcome::final_kept)};
  bool evicts = false;
  for (size_t index = 0; index < ours.size(); ++index) {
    const auto& [budget, one] = ours[index];
    const engine::Outcome& twin = theirs[index].outcome;
    if (!one.error.empty())
      return fmt::format("{}{} failed: {}", budget_phrase(budget), port.spec, one.error);
    if (!twin.error.empty())
      return fmt::format("{}{} failed: {}", budget_phrase(budget), other.spec, twin.error);
    for (const auto& [moment, kept] : kMoments) {
      const std::string found =
          compare_kept(model.manifest(), {port.spec, one.*kept}, {other.spec, twin.*kept});
      if (!found.empty())
        return fmt::format("they first differ {}{}, {}", budget_phrase(budget), moment, found);
    }
    evicts |= one.measured_ratio > 0 || one.evicted_while_decoding;
  }
  return evicts ? ""
                : "neither press evicts anything from so short a context, so this shows nothing; "
                  "choose parameters with which they do";
}

}  // namespace kvbench::run

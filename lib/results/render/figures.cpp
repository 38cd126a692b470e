#include "results/render/figures.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/suggest.h"
#include "results/analysis/ablation.h"
#include "results/analysis/display.h"
#include "results/render/curves.h"
#include "results/render/titles.h"

namespace kvbench::results {
namespace {

constexpr size_t kMostHeatMaps = 24;
constexpr size_t kMostHeatRows = 60;
constexpr size_t kMostExactDepths = 12;
constexpr double kDepthBin = 20;

// Aggregates each cell over all subtasks and lengths that have the data.
std::vector<Aggregate> cells_with(const Study& study, bool (*has_data)(const CellResults*)) {
  std::vector<Aggregate> aggregates = leaderboard(study, {.averaged = {kLength, kCategory, kTask}});
  std::erase_if(aggregates, [&](Aggregate& aggregate) {
    std::erase_if(aggregate.cells, [&](const CellResults* cell) { return !has_data(cell); });
    return aggregate.cells.empty();
  });
  return aggregates;
}

// If there are too many to show, only the references and the middle budget are kept.
void keep_at_most(size_t most, const Study& study, std::vector<Aggregate>& aggregates) {
  if (aggregates.size() <= most) return;
  const CoordOrder order(study.cells);
  std::vector<size_t> ranks;
  ranks.reserve(aggregates.size());
  for (const Aggregate& aggregate : aggregates)
    ranks.push_back(order.rank(kRatio, aggregate.coords[kRatio]));
  std::ranges::sort(ranks);
  std::erase_if(aggregates, [&](const Aggregate& aggregate) {
    return !aggregate.info().is_reference() &&
           order.rank(kRatio, aggregate.coords[kRatio]) != ranks[ranks.size() / 2];
  });
  aggregates.resize(std::min(aggregates.size(), most));
}

// If there are few distinct depths, each gets a column. Otherwise they are binned.
class DepthAxis {
 public:
  explicit DepthAxis(const std::vector<Aggregate>& aggregates) {
    for (const Aggregate& aggregate : aggregates) {
      for (const CellResults* cell : aggregate.cells) add_depths(*cell);
    }
    is_binned_ = starts_.size() > kMostExactDepths;
    if (!is_binned_) return;
    starts_.clear();
    for (int bin = 0; bin * kDepthBin < 100; ++bin) starts_.insert(bin * kDepthBin);
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(starts_.size());
    for (const double start : starts_) {
      names.push_back(is_binned_ ? fmt::format("{}-{}", start, start + kDepthBin)
                                 : fmt::format("{:.0f}", start));
    }
    return names;
  }

  [[nodiscard]] std::vector<double> mean_scores(const Aggregate& aggregate, int64_t length) const {
    std::vector<double> sums(starts_.size());
    std::vector<double> counts(starts_.size());
    for (const CellResults* cell : aggregate.cells) {
      if (cell->info.context_length.value_or(0) != length) continue;
      for (const RecordDigest& record : cell->scored) {
        const double depth = value_in(cell->column("depth"), record);
        if (!(depth >= *starts_.begin())) continue;
        const auto bin = std::distance(starts_.begin(), starts_.upper_bound(depth)) - 1;
        sums[bin] += value_in(cell->column(kScore), record);
        ++counts[bin];
      }
    }
    std::ranges::transform(sums, counts, sums.begin(), std::divides());
    return sums;
  }

 private:
  void add_depths(const CellResults& cell) {
    for (const RecordDigest& record : cell.scored) {
      const double depth = value_in(cell.column("depth"), record);
      if (!std::isnan(depth) && starts_.size() <= kMostExactDepths) starts_.insert(depth);
    }
  }

  std::set<double> starts_;
  bool is_binned_ = false;
};

Figure depth_figure(const Study& study) {
  std::vector<Aggregate> aggregates = cells_with(
      study, [](const CellResults* cell) { return mean_of(*cell, "depth").has_value(); });
  const size_t all = aggregates.size();
  std::set<int64_t> lengths;
  for (const Aggregate& aggregate : aggregates) {
    for (const CellResults* cell : aggregate.cells)
      lengths.insert(cell->info.context_length.value_or(0));
  }
  // With a single length, each cell is one row of a common map.
  const bool has_one_length = lengths.size() == 1;
  keep_at_most(has_one_length ? kMostHeatRows : kMostHeatMaps, study, aggregates);
  const Titles titles(aggregates);
  const DepthAxis depths(aggregates);
  Figure figure{.title = titles.of_figure(aggregates.size(), all), .heat_label = "score"};
  for (const Aggregate& aggregate : aggregates) {
    if (figure.panels.empty() || !has_one_length) {
      figure.panels.push_back({.title = has_one_length ? "" : titles.of_panel(aggregate.coords),
                               .x_label = "needle depth (%)",
                               .y_label = has_one_length ? "" : "context tokens",
                               .column_names = depths.names()});
    }
    for (const int64_t length : lengths) {
      figure.panels.back().heat.push_back(depths.mean_scores(aggregate, length));
      figure.panels.back().row_names.push_back(has_one_length ? titles.of_panel(aggregate.coords)
                                                              : std::to_string(length));
    }
  }
  return figure;
}

// The result is indexed by head and then by layer.
std::vector<std::vector<double>> kept_percent(const Aggregate& aggregate) {
  const CellResults& first = *aggregate.cells.front();
  const size_t all_heads = first.layer_means.at("kept_share").size();
  const auto heads = static_cast<size_t>(
      std::clamp(mean_of(first, "cache_heads").value_or(1), 1.0, static_cast<double>(all_heads)));
  std::vector<std::vector<double>> heat(heads, std::vector<double>(all_heads / heads));
  for (const CellResults* cell : aggregate.cells) {
    const std::vector<double>& shares = cell->layer_means.at("kept_share");
    for (size_t at = 0; at < std::min(shares.size(), all_heads / heads * heads); ++at) {
      heat[at % heads][at / heads] +=
          100 * shares[at] / static_cast<double>(aggregate.cells.size());
    }
  }
  return heat;
}

bool keeps_evenly(const Aggregate& aggregate) {
  const auto [least, most] =
      std::ranges::minmax(aggregate.cells.front()->layer_means.at("kept_share"));
  return most - least < 0.01;
}

Figure kept_figure(const Study& study) {
  std::vector<Aggregate> aggregates = cells_with(study, [](const CellResults* cell) {
    const auto shares = cell->layer_means.find("kept_share");
    return shares != cell->layer_means.end() && !shares->second.empty() &&
           !cell->info.is_reference();
  });
  // Most presses give every head the same share, which makes a map of one colour.
  const bool all_even = std::ranges::all_of(aggregates, keeps_evenly);
  const bool omits_even = !all_even && std::erase_if(aggregates, keeps_evenly) > 0;
  const size_t all = aggregates.size();
  keep_at_most(kMostHeatMaps, study, aggregates);
  const Titles titles(aggregates);
  Figure figure{.title = titles.of_figure(aggregates.size(), all),
                .heat_label = "kept (%)",
                .is_flat = all_even};
  if (omits_even) figure.title += "; the other presses keep the same share in every head";
  for (const Aggregate& aggregate : aggregates) {
    figure.panels.push_back({.title = titles.of_panel(aggregate.coords),
                             .x_label = "layer",
                             .y_label = "head",
                             .heat = kept_percent(aggregate)});
  }
  return figure;
}

}  // namespace

std::vector<std::string> figure_kinds() {
  return {"ratio", "bytes", "read_bytes", "summed_cache_bytes", "turn", "depth", "kept"};
}

bool check_figure_kind(const std::string& kind) {
  std::vector<std::string> known = figure_kinds();
  if (kind.starts_with(kParamPrefix) || std::ranges::count(known, kind) > 0)
    return kind != "depth" && kind != "kept";
  known.push_back(fmt::format("{}NAME", kParamPrefix));
  throw InputError("{}", unknown_name("figure", kind, known));
}

Figure make_figure(const Study& study, const std::string& kind, const std::string& measure) {
  if (!check_figure_kind(kind)) return kind == "depth" ? depth_figure(study) : kept_figure(study);
  if (kind == "ratio") return curve_figure(study, measure, std::nullopt);
  if (kind == "bytes") return curve_figure(study, measure, SizeKind::kHeld);
  if (kind == "read_bytes") return curve_figure(study, measure, SizeKind::kRead);
  if (kind == "summed_cache_bytes") return curve_figure(study, measure, SizeKind::kSummed);
  if (kind == "turn") return turn_figure(study, measure);
  return param_figure(study, measure, kind.substr(kParamPrefix.size()));
}

}  // namespace kvbench::results

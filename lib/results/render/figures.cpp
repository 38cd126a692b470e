#include "results/render/figures.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/suggest.h"
#include "results/analysis/display.h"
#include "results/format/ordered_map.h"
#include "results/render/pivot.h"

namespace kvbench::results {
namespace {

constexpr size_t kMostCurvePanels = 12;
constexpr size_t kMostCurves = 30;
constexpr size_t kMostHeatMaps = 24;
constexpr size_t kMostHeatRows = 60;
constexpr size_t kMostExactDepths = 12;
constexpr double kDepthBin = 20;

using Aggregates = std::vector<const Aggregate*>;

// Puts the names that all aggregates share into the figure's title, and the rest into the panels'.
class Titles {
 public:
  explicit Titles(const std::vector<Aggregate>& aggregates) {
    if (!aggregates.empty()) shared_ = aggregates.front().panel();
    for (const Aggregate& aggregate : aggregates) {
      for (size_t at = 0; at < kDimensions; ++at) {
        if (shared_[at] != aggregate.coords[at]) shared_[at].clear();
      }
    }
  }

  [[nodiscard]] std::string of_figure(size_t shown, size_t all) const {
    return coords_name(shared_) + (shown < all ? fmt::format(" ({} of {} cells)", shown, all) : "");
  }

  [[nodiscard]] std::string of_panel(Coords coords) const {
    for (size_t at = 0; at < kDimensions; ++at) {
      if (!shared_[at].empty()) coords[at].clear();
    }
    return coords_name(coords);
  }

 private:
  Coords shared_;
};

std::optional<double> x_of(const Aggregate& aggregate, bool by_bytes) {
  if (by_bytes)
    return aggregate.size.bytes ? std::optional(*aggregate.size.bytes / kMiB) : std::nullopt;
  return aggregate.measured_ratio ? aggregate.measured_ratio : aggregate.info().compression_ratio;
}

// Says in the legend if the position of a curve would mislead.
std::string remark_on(const Aggregates& budgets, bool by_bytes) {
  for (const Aggregate* aggregate : budgets) {
    if (aggregate->info().is_reference()) break;
    if (aggregate->size.repeats_baseline) return " (repeats none)";
    if (aggregate->size.is_over_budget) return " (over budget)";
    const double kept = 1 - aggregate->measured_ratio.value_or(0);
    if (!by_bytes && aggregate->size.share && kLikeSize * *aggregate->size.share < kept) {
      return " (fewer bytes)";
    }
  }
  return "";
}

std::string x_label_of(const Aggregate& baseline, bool by_bytes) {
  if (!by_bytes) return "measured compression ratio";
  return baseline.size.is_final ? "cache when the answer ends (MiB)" : "cache (MiB)";
}

Series series_of(const std::string& name, const Aggregates& budgets, bool by_bytes) {
  const std::string& press = budgets.front()->info().press;
  Series series{.name = name + remark_on(budgets, by_bytes),
                .is_control = press == "random" || press == "streaming_llm"};
  for (const Aggregate* aggregate : budgets) {
    const Estimate value = aggregate->value.value_or(Estimate{});
    const Interval band = value.ci95.value_or(Interval{.low = value.mean, .high = value.mean});
    const double unit = aggregate->is_in_bytes ? kMiB : 1;
    series.points.push_back({x_of(*aggregate, by_bytes).value_or(0), value.mean / unit,
                             band.low / unit, band.high / unit});
  }
  std::ranges::sort(series.points, {}, &Series::Point::x);
  return series;
}

Figure curve_figure(const Study& study, const std::string& measure, bool by_bytes) {
  std::vector<Aggregate> aggregates = leaderboard(study, {.measure = measure});
  std::erase_if(aggregates, [&](const Aggregate& aggregate) {
    return !aggregate.value ||
           (!x_of(aggregate, by_bytes) && aggregate.info().press != kNoContextPress);
  });
  OrderedMap<Coords, OrderedMap<std::string, Aggregates>> panels;
  for (const Aggregate& aggregate : aggregates)
    panels[aggregate.panel()][aggregate.coords[kPress]].push_back(&aggregate);
  const Titles titles(aggregates);
  Figure figure;
  std::set<std::string> legend;
  size_t shown = 0;
  for (const auto& [coords, presses] : panels) {
    if (figure.panels.size() == kMostCurvePanels) break;
    const Aggregates& first = presses.begin()->second;
    Panel& panel = figure.panels.emplace_back(Panel{
        .title = titles.of_panel(coords),
        .x_label = x_label_of(*first.front(), by_bytes),
        .y_label = measure_name(first, measure) + (first.front()->is_in_bytes ? " (MiB)" : "")});
    for (const auto& [name, budgets] : presses) {
      const bool is_reference = budgets.front()->info().is_reference();
      if (!is_reference && legend.size() < kMostCurves) legend.insert(name);
      if (!is_reference && !legend.contains(name)) continue;
      (is_reference ? panel.levels : panel.curves).push_back(series_of(name, budgets, by_bytes));
      shown += budgets.size();
    }
  }
  figure.title = titles.of_figure(shown, aggregates.size());
  return figure;
}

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

Figure make_figure(const Study& study, const std::string& kind, const std::string& measure) {
  if (kind == "ratio" || kind == "bytes") return curve_figure(study, measure, kind == "bytes");
  if (kind == "depth") return depth_figure(study);
  if (kind == "kept") return kept_figure(study);
  throw InputError("{}", unknown_name("figure", kind, {"ratio", "bytes", "depth", "kept"}));
}

}  // namespace kvbench::results

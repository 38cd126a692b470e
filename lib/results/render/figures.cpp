#include "results/render/figures.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/suggest.h"
#include "results/analysis/display.h"
#include "results/format/groups.h"
#include "results/render/pivot.h"

namespace kvbench::results {
namespace {

constexpr size_t kMostCurvePanels = 12;
constexpr size_t kMostCurves = 30;
constexpr size_t kMostHeatMaps = 24;
constexpr size_t kMostHeatRows = 60;
constexpr size_t kMostExactDepths = 12;
constexpr double kDepthBin = 20;

using Entries = std::vector<const Entry*>;

// Splits names between a figure's title, which has what all entries share, and its panels'.
class Titles {
 public:
  explicit Titles(const std::vector<Entry>& entries) {
    if (!entries.empty()) shared_ = entries.front().panel();
    for (const Entry& entry : entries) {
      for (size_t at = 0; at < kDimensions; ++at) {
        if (shared_[at] != entry.place[at]) shared_[at].clear();
      }
    }
  }

  [[nodiscard]] std::string of_figure(size_t shown, size_t all) const {
    return place_name(shared_) + (shown < all ? fmt::format(" ({} of {} cells)", shown, all) : "");
  }

  [[nodiscard]] std::string of_panel(Place place) const {
    for (size_t at = 0; at < kDimensions; ++at) {
      if (!shared_[at].empty()) place[at].clear();
    }
    return place_name(place);
  }

 private:
  Place shared_;
};

std::optional<double> x_of(const Entry& entry, bool by_bytes) {
  if (by_bytes) return entry.size.bytes ? std::optional(*entry.size.bytes / kMiB) : std::nullopt;
  return entry.measured_ratio ? entry.measured_ratio : entry.info().compression_ratio;
}

// What a reader of the curve has to know that its place does not show.
std::string remark_on(const Entries& budgets, bool by_bytes) {
  for (const Entry* entry : budgets) {
    if (entry->info().is_reference()) break;
    if (entry->size.repeats_baseline) return " (repeats none)";
    if (entry->size.is_over_budget) return " (over budget)";
    const double kept = 1 - entry->measured_ratio.value_or(0);
    if (!by_bytes && entry->size.share && kLikeSize * *entry->size.share < kept) {
      return " (fewer bytes)";
    }
  }
  return "";
}

std::string x_label_of(const Entry& baseline, bool by_bytes) {
  if (!by_bytes) return "measured compression ratio";
  return baseline.size.is_final ? "cache when the answer ends (MiB)" : "cache (MiB)";
}

Series series_of(const std::string& name, const Entries& budgets, bool by_bytes) {
  const std::string& press = budgets.front()->info().press;
  Series series{.name = name + remark_on(budgets, by_bytes),
                .is_control = press == "random" || press == "streaming_llm"};
  for (const Entry* entry : budgets) {
    const Estimate value = entry->value.value_or(Estimate{});
    const Interval band = value.ci95.value_or(Interval{.low = value.mean, .high = value.mean});
    const double unit = entry->is_in_bytes ? kMiB : 1;
    series.points.push_back(
        {x_of(*entry, by_bytes).value_or(0), value.mean / unit, band.low / unit, band.high / unit});
  }
  std::ranges::sort(series.points, {}, &Series::Point::x);
  return series;
}

Figure curve_figure(const Study& study, const std::string& measure, bool by_bytes) {
  std::vector<Entry> entries = leaderboard(study, {.measure = measure});
  std::erase_if(entries, [&](const Entry& entry) {
    return !entry.value || (!x_of(entry, by_bytes) && entry.info().press != kNoContextPress);
  });
  Groups<Place, Groups<std::string, Entries>> panels;
  for (const Entry& entry : entries) panels[entry.panel()][entry.place[kPress]].push_back(&entry);
  const Titles titles(entries);
  Figure figure;
  std::set<std::string> legend;
  size_t shown = 0;
  for (const auto& [place, presses] : panels) {
    if (figure.panels.size() == kMostCurvePanels) break;
    const Entries& first = presses.begin()->second;
    Panel& panel = figure.panels.emplace_back(Panel{
        .title = titles.of_panel(place),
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
  figure.title = titles.of_figure(shown, entries.size());
  return figure;
}

// Each press and budget over all subtasks and lengths, if it has lines with the metric.
std::vector<Entry> cells_with(const Study& study, bool (*has_data)(const CellResults*)) {
  std::vector<Entry> entries = leaderboard(study, {.averaged = {kLength, kCategory, kTask}});
  std::erase_if(entries, [&](Entry& entry) {
    std::erase_if(entry.cells, [&](const CellResults* cell) { return !has_data(cell); });
    return entry.cells.empty();
  });
  return entries;
}

// Where not all fit, the references and the middle budget say the most.
void keep_at_most(size_t most, const Study& study, std::vector<Entry>& entries) {
  if (entries.size() <= most) return;
  const PlaceOrder order(study.cells);
  std::vector<size_t> ranks;
  ranks.reserve(entries.size());
  for (const Entry& entry : entries) ranks.push_back(order.rank(kRatio, entry.place[kRatio]));
  std::ranges::sort(ranks);
  std::erase_if(entries, [&](const Entry& entry) {
    return !entry.info().is_reference() &&
           order.rank(kRatio, entry.place[kRatio]) != ranks[ranks.size() / 2];
  });
  entries.resize(std::min(entries.size(), most));
}

// A grid's few depths stand for themselves. Random ones are binned.
class DepthAxis {
 public:
  explicit DepthAxis(const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) {
      for (const CellResults* cell : entry.cells) add_depths(*cell);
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

  [[nodiscard]] std::vector<double> mean_scores(const Entry& entry, int64_t length) const {
    std::vector<double> sums(starts_.size());
    std::vector<double> counts(starts_.size());
    for (const CellResults* cell : entry.cells) {
      if (cell->info.context_length.value_or(0) != length) continue;
      for (const Observation& line : cell->scored) {
        const double depth = value_in(cell->column("depth"), line);
        if (!(depth >= *starts_.begin())) continue;
        const auto bin = std::distance(starts_.begin(), starts_.upper_bound(depth)) - 1;
        sums[bin] += value_in(cell->column(kScore), line);
        ++counts[bin];
      }
    }
    std::ranges::transform(sums, counts, sums.begin(), std::divides());
    return sums;
  }

 private:
  void add_depths(const CellResults& cell) {
    for (const Observation& line : cell.scored) {
      const double depth = value_in(cell.column("depth"), line);
      if (!std::isnan(depth) && starts_.size() <= kMostExactDepths) starts_.insert(depth);
    }
  }

  std::set<double> starts_;
  bool is_binned_ = false;
};

Figure depth_figure(const Study& study) {
  std::vector<Entry> entries = cells_with(
      study, [](const CellResults* cell) { return mean_of(*cell, "depth").has_value(); });
  const size_t all = entries.size();
  std::set<int64_t> lengths;
  for (const Entry& entry : entries) {
    for (const CellResults* cell : entry.cells)
      lengths.insert(cell->info.context_length.value_or(0));
  }
  // With a single length, each cell is one row of a common map.
  const bool has_one_length = lengths.size() == 1;
  keep_at_most(has_one_length ? kMostHeatRows : kMostHeatMaps, study, entries);
  const Titles titles(entries);
  const DepthAxis depths(entries);
  Figure figure{.title = titles.of_figure(entries.size(), all), .heat_label = "score"};
  for (const Entry& entry : entries) {
    if (figure.panels.empty() || !has_one_length) {
      figure.panels.push_back({.title = has_one_length ? "" : titles.of_panel(entry.place),
                               .x_label = "needle depth (%)",
                               .y_label = has_one_length ? "" : "context tokens",
                               .column_names = depths.names()});
    }
    for (const int64_t length : lengths) {
      figure.panels.back().heat.push_back(depths.mean_scores(entry, length));
      figure.panels.back().row_names.push_back(has_one_length ? titles.of_panel(entry.place)
                                                              : std::to_string(length));
    }
  }
  return figure;
}

// By head, then layer.
std::vector<std::vector<double>> kept_percent(const Entry& entry) {
  const CellResults& first = *entry.cells.front();
  const size_t slots = first.layer_means.at("kept_share").size();
  const auto heads = static_cast<size_t>(
      std::clamp(mean_of(first, "cache_heads").value_or(1), 1.0, static_cast<double>(slots)));
  std::vector<std::vector<double>> heat(heads, std::vector<double>(slots / heads));
  for (const CellResults* cell : entry.cells) {
    const std::vector<double>& shares = cell->layer_means.at("kept_share");
    for (size_t at = 0; at < std::min(shares.size(), slots / heads * heads); ++at) {
      heat[at % heads][at / heads] += 100 * shares[at] / static_cast<double>(entry.cells.size());
    }
  }
  return heat;
}

bool keeps_evenly(const Entry& entry) {
  const auto [least, most] = std::ranges::minmax(entry.cells.front()->layer_means.at("kept_share"));
  return most - least < 0.01;
}

Figure kept_figure(const Study& study) {
  std::vector<Entry> entries = cells_with(study, [](const CellResults* cell) {
    const auto shares = cell->layer_means.find("kept_share");
    return shares != cell->layer_means.end() && !shares->second.empty() &&
           !cell->info.is_reference();
  });
  // Most presses give every head the same share, which makes a map of one colour.
  const bool all_even = std::ranges::all_of(entries, keeps_evenly);
  const bool omits_even = !all_even && std::erase_if(entries, keeps_evenly) > 0;
  const size_t all = entries.size();
  keep_at_most(kMostHeatMaps, study, entries);
  const Titles titles(entries);
  Figure figure{.title = titles.of_figure(entries.size(), all),
                .heat_label = "kept (%)",
                .is_flat = all_even};
  if (omits_even) figure.title += "; the other presses keep the same share in every head";
  for (const Entry& entry : entries) {
    figure.panels.push_back({.title = titles.of_panel(entry.place),
                             .x_label = "layer",
                             .y_label = "head",
                             .heat = kept_percent(entry)});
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

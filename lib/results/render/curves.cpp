#include "results/render/curves.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/io/files.h"
#include "base/json.h"
#include "results/analysis/ablation.h"
#include "results/format/ordered_map.h"
#include "results/record/turns.h"
#include "results/render/pivot.h"
#include "results/render/titles.h"

namespace kvbench::results {
namespace {

constexpr size_t kMostCurvePanels = 12;
constexpr size_t kMostCurves = 30;

using Presses = OrderedMap<std::string, Aggregates>;

std::optional<double> x_of(const Aggregate& aggregate, bool by_bytes) {
  if (by_bytes)
    return aggregate.size.bytes ? std::optional(*aggregate.size.bytes / kMiB) : std::nullopt;
  if (aggregate.size.shrinks_to_budget && aggregate.held.share) return 1 - *aggregate.held.share;
  return aggregate.measured_ratio ? aggregate.measured_ratio : aggregate.info().compression_ratio;
}

// Says in the legend if the position of a curve would mislead.
std::string remark_on(const Aggregates& budgets, bool by_bytes) {
  for (const Aggregate* aggregate : budgets) {
    if (aggregate->info().is_reference()) break;
    if (aggregate->size.repeats_baseline) return " (repeats none)";
    if (aggregate->size.is_over_budget) return " (over budget)";
    if (aggregate->size.is_reader) return " (evicts nothing)";
    if (!by_bytes && aggregate->size.shrinks_to_budget) return " (ratio of bytes)";
    const double kept = 1 - aggregate->measured_ratio.value_or(0);
    if (!by_bytes && aggregate->size.share && kLikeSize * *aggregate->size.share < kept) {
      return " (fewer bytes)";
    }
  }
  return "";
}

std::string x_label_of(const Aggregate& baseline, std::optional<SizeKind> size) {
  if (!size) return "measured compression ratio";
  if (size == SizeKind::kRead) return "read by a decoding step (MiB)";
  if (size == SizeKind::kSummed) return "cache, summed over an answer's steps (MiB)";
  return baseline.size.is_final ? "cache when the answer ends (MiB)" : "cache (MiB)";
}

std::string y_label_of(const Aggregates& aggregates, const std::string& measure) {
  return measure_name(aggregates, measure) + (aggregates.front()->is_in_bytes ? " (MiB)" : "");
}

Series series_of(const std::string& name, const Aggregates& aggregates, bool by_bytes,
                 const auto& x_for) {
  const std::string& press = aggregates.front()->info().press;
  Series series{.name = name + remark_on(aggregates, by_bytes),
                .is_control = press == "random" || press == "streaming_llm"};
  for (const Aggregate* aggregate : aggregates) {
    const Estimate value = aggregate->value.value_or(Estimate{});
    const Interval band = value.ci95.value_or(Interval{.low = value.mean, .high = value.mean});
    const double unit = aggregate->is_in_bytes ? kMiB : 1;
    series.points.push_back(
        {x_for(*aggregate), value.mean / unit, band.low / unit, band.high / unit});
  }
  std::ranges::sort(series.points, {}, &Series::Point::x);
  return series;
}

std::vector<std::array<double, 2>> frontier_of(const Presses& presses) {
  std::vector<std::array<double, 2>> points;
  for (const auto& [name, aggregates] : presses) {
    for (const Aggregate* one : aggregates) {
      if (!one->is_on_frontier) continue;
      points.push_back({*one->size.bytes / kMiB, one->value->mean / (one->is_in_bytes ? kMiB : 1)});
    }
  }
  std::ranges::sort(points);
  return points;
}

// Fills a figure's panels with as many presses as one legend can hold.
class Legend {
 public:
  void add(const Presses& presses, const auto& make_series, Panel& panel) {
    for (const auto& [name, aggregates] : presses) {
      const bool is_reference = aggregates.front()->info().is_reference();
      if (!is_reference && names_.size() < kMostCurves) names_.insert(name);
      if (!is_reference && !names_.contains(name)) continue;
      (is_reference ? panel.levels : panel.curves).push_back(make_series(name, aggregates));
      shown_.insert(aggregates.begin(), aggregates.end());
    }
  }

  [[nodiscard]] size_t shown() const { return shown_.size(); }

 private:
  std::set<std::string> names_;
  std::set<const Aggregate*> shown_;
};

// Sets the panel's x axis to the values that the aggregates have, and returns the x of each.
std::map<std::string, double> param_axis(const std::vector<Aggregate>& aggregates,
                                         const CoordOrder& order, Panel& panel) {
  std::map<size_t, std::string> values;
  for (const Aggregate& aggregate : aggregates) {
    const std::string& value = aggregate.coords[kFirstParam];
    if (!value.empty()) values[order.rank(kFirstParam, value)] = value;
  }
  const auto number_in = [](const std::string& value) {
    return Json::parse(Ablation::value_in(value), nullptr, /*allow_exceptions=*/false);
  };
  for (const auto& [rank, value] : values) panel.x_is_index |= !number_in(value).is_number();
  std::map<std::string, double> xs{{"", 0}};
  for (const auto& [rank, value] : values) {
    xs[value] = panel.x_is_index ? static_cast<double>(panel.x_names.size())
                                 : number_in(value).get<double>();
    panel.x_names.push_back(Ablation::value_in(value));
  }
  return xs;
}

// Finds the presses of the panel at one budget. A press that lacks the parameter also belongs
// there if it takes no budget, or if the presses that have the parameter take none.
Presses presses_at(const Coords& panel, const std::vector<Aggregate>& aggregates) {
  Presses presses;
  for (const Aggregate& aggregate : aggregates) {
    const Coords& coords = aggregate.coords;
    if (without(coords, {kPress, kRatio, kFirstParam}) != without(panel, {kRatio})) continue;
    const bool lacks_param = coords[kFirstParam].empty();
    const bool has_no_budget = coords[kRatio].empty() || coords[kRatio] == kOwnRatio;
    if (coords[kRatio] == panel[kRatio] || (lacks_param && has_no_budget)) {
      presses[coords[kPress]].push_back(&aggregate);
    } else if (lacks_param && panel[kRatio] == kOwnRatio) {
      presses[cell_name(aggregate.info())].push_back(&aggregate);
    }
  }
  return presses;
}

}  // namespace

Figure curve_figure(const Study& study, const std::string& measure, std::optional<SizeKind> size) {
  const bool by_bytes = size.has_value();
  std::vector<Aggregate> aggregates =
      leaderboard(study, {.measure = measure, .size = size.value_or(SizeKind::kHeld)});
  std::erase_if(aggregates, [&](const Aggregate& aggregate) {
    return !aggregate.value ||
           (!x_of(aggregate, by_bytes) && aggregate.info().press != kNoContextPress);
  });
  OrderedMap<Coords, Presses> panels;
  for (const Aggregate& one : aggregates) panels[one.panel()][one.coords[kPress]].push_back(&one);
  const auto make_series = [&](const std::string& name, const Aggregates& budgets) {
    return series_of(name, budgets, by_bytes,
                     [&](const Aggregate& one) { return x_of(one, by_bytes).value_or(0); });
  };
  const Titles titles(aggregates);
  Figure figure;
  Legend legend;
  for (const auto& [coords, presses] : panels) {
    if (figure.panels.size() == kMostCurvePanels) break;
    const Aggregates& first = presses.begin()->second;
    figure.panels.push_back({.title = titles.of_panel(coords),
                             .x_label = x_label_of(*first.front(), size),
                             .y_label = y_label_of(first, measure),
                             .measure = y_label_of(first, measure)});
    legend.add(presses, make_series, figure.panels.back());
    if (by_bytes) figure.panels.back().frontier = frontier_of(presses);
  }
  figure.title = titles.of_figure(legend.shown(), aggregates.size());
  return figure;
}

Figure turn_figure(const Study& study, const std::string& measure) {
  if (!has_dialogues(study)) return {};
  const Study split = split_by_turn(study);
  const CoordOrder order(split.cells);
  std::vector<Aggregate> aggregates = leaderboard(split, {.measure = measure});
  const auto turn_of = [](const Aggregate& one) { return one.cells.front()->turns.front(); };
  std::map<Coords, std::set<int64_t>> turns;  // by panel
  for (Aggregate& aggregate : aggregates) {
    aggregate.coords[kTurn].clear();
    if (aggregate.value) turns[aggregate.panel()].insert(turn_of(aggregate));
  }
  std::erase_if(aggregates,
                [&](const Aggregate& one) { return !one.value || turns[one.panel()].size() < 2; });
  OrderedMap<Coords, std::map<size_t, std::string>> budgets;
  for (const Aggregate& one : aggregates) {
    budgets[one.panel()][order.rank(kRatio, one.coords[kRatio])] = one.coords[kRatio];
  }
  const auto make_series = [&](const std::string& name, const Aggregates& of_turns) {
    Series series = series_of(name, of_turns, /*by_bytes=*/true, [&](const Aggregate& one) {
      return static_cast<double>(turn_of(one));
    });
    series.is_reference = of_turns.front()->info().is_reference();
    return series;
  };
  const Titles titles(aggregates);
  Figure figure;
  Legend legend;
  for (const auto& [common, ranked] : budgets) {
    for (const auto& [rank, budget] : ranked) {
      // The references are in every panel, and need one of their own only if they are alone.
      if ((budget.empty() && ranked.size() > 1) || figure.panels.size() == kMostCurvePanels)
        continue;
      Coords coords = common;
      coords[kRatio] = budget;
      Presses presses;
      for (const Aggregate& one : aggregates) {
        const bool belongs = one.coords[kRatio] == budget || one.info().is_reference();
        if (belongs && one.panel() == common) presses[one.coords[kPress]].push_back(&one);
      }
      Panel& panel =
          figure.panels.emplace_back(Panel{.title = titles.of_panel(coords), .x_label = "turn"});
      panel.y_label = panel.measure = y_label_of(presses.begin()->second, measure);
      for (const int64_t turn : turns[common]) panel.x_names.push_back(std::to_string(turn));
      legend.add(presses, make_series, panel);
      panel.curves.insert(panel.curves.begin(), panel.levels.begin(), panel.levels.end());
      panel.levels.clear();
    }
  }
  figure.title = titles.of_figure(legend.shown(), aggregates.size());
  return figure;
}

Figure param_figure(const Study& study, const std::string& measure, const std::string& param) {
  const Ablation ablation(study, {param});
  CoordOrder order(study.cells);
  ablation.extend(order);
  std::vector<Aggregate> aggregates = leaderboard(study, {.measure = measure});
  std::erase_if(aggregates, [](const Aggregate& aggregate) { return !aggregate.value; });
  const Titles titles(aggregates);
  OrderedMap<Coords, std::map<size_t, std::string>> budgets;  // that a press with the parameter has
  for (Aggregate& aggregate : aggregates) {
    const Coords panel = aggregate.panel();
    const Coords& coords = aggregate.coords = ablation.apply(aggregate.coords, aggregate.info());
    if (!coords[kFirstParam].empty())
      budgets[panel][order.rank(kRatio, coords[kRatio])] = coords[kRatio];
  }
  Panel blank{.x_label = param};
  const std::map<std::string, double> xs = param_axis(aggregates, order, blank);
  const auto make_series = [&](const std::string& name, const Aggregates& values) {
    Series series = series_of(name, values, /*by_bytes=*/false,
                              [&](const Aggregate& one) { return xs.at(one.coords[kFirstParam]); });
    series.is_level = values.front()->coords[kFirstParam].empty();
    return series;
  };
  Figure figure;
  Legend legend;
  for (auto [coords, ranked] : budgets) {
    for (const auto& [rank, budget] : ranked) {
      if (figure.panels.size() == kMostCurvePanels) break;
      coords[kRatio] = budget;
      const Presses presses = presses_at(coords, aggregates);
      Panel& panel = figure.panels.emplace_back(blank);
      panel.title = titles.of_panel(coords);
      panel.y_label = panel.measure = y_label_of(presses.begin()->second, measure);
      legend.add(presses, make_series, panel);
    }
  }
  figure.title = titles.of_figure(legend.shown(), aggregates.size());
  return figure;
}

}  // namespace kvbench::results

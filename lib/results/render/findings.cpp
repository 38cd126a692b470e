#include "results/render/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis/display.h"
#include "results/format/ordered_map.h"
#include "results/record/byte_cap.h"
#include "results/render/layout.h"
#include "results/render/size_cells.h"

namespace kvbench::results {
namespace {

constexpr std::string_view kQuestionHidden = "question_hidden";
constexpr std::string_view kQuestionVisible = "question_visible";

double gain(const Aggregate& aggregate, double difference) {
  return aggregate.higher_is_better ? difference : -difference;
}

// The budget as a share of the context. It can exceed 1, since a token budget may limit answers
// too.
double mildness_of(const Aggregate* aggregate) {
  const CellInfo& info = aggregate->info();
  if (const std::optional<ByteCap> cap = byte_cap_of(info)) {
    const double full = std::max(1.0, aggregate->mean("full_cache_bytes").value_or(0));
    return cap->bytes_of(full) / full;
  }
  if (!info.token_budget) return 1 - info.compression_ratio.value_or(0);
  double tokens = 0;
  for (const CellResults* cell : aggregate->cells)
    tokens += mean_of(*cell, "context_tokens").value_or(0);
  return static_cast<double>(*info.token_budget) /
         std::max(1.0, tokens / static_cast<double>(aggregate->cells.size()));
}

Tolerance tolerance_of(Aggregates budgets, double max_loss) {
  // A loss of exactly the limit must not be lost to rounding.
  const double least_gain = -max_loss - 1e-9;
  Tolerance tolerance{.press = budgets.front()};
  const auto left_out = std::ranges::stable_partition(budgets, [](const Aggregate* one) {
    return one->stands_for_budget() && !one->size.is_reader;
  });
  if (!left_out.empty()) tolerance.left_out = left_out.front();
  budgets.erase(left_out.begin(), left_out.end());
  std::ranges::stable_sort(budgets, std::greater(), mildness_of);
  bool confident = true;
  for (const Aggregate* aggregate : budgets) {
    const std::optional<Difference>& delta = aggregate->delta;
    if (!delta || aggregate->incomplete || gain(*aggregate, delta->mean) < least_gain) break;
    tolerance.on_average = aggregate;
    confident &= delta->ci95 && std::min(gain(*aggregate, delta->ci95->low),
                                         gain(*aggregate, delta->ci95->high)) >= least_gain;
    if (confident) tolerance.with_confidence = aggregate;
  }
  return tolerance;
}

GridCell budget_cell(const Aggregate* aggregate) {
  if (aggregate == nullptr) return {.text = "-", .sort_key = 0};
  GridCell cell{.text = aggregate->coords[kRatio], .sort_key = 1 - aggregate->relative_size()};
  if (aggregate->held.share) {
    cell.detail = fmt::format("({} of the bytes)", share_text(*aggregate->held.share));
  } else if (!aggregate->info().compression_ratio && aggregate->measured_ratio) {
    cell.detail = fmt::format("@{:.2f}", *aggregate->measured_ratio);
  }
  return cell;
}

std::string press_name(const Tolerance& tolerance) {
  const std::string& name = tolerance.press->coords[kPress];
  if (tolerance.left_out == nullptr) return name;
  if (tolerance.left_out->size.is_reader) return name + " (evicts nothing)";
  return name + (tolerance.left_out->size.is_over_budget ? " (over budget)" : " (as none)");
}

bool is_fair_pair(const Aggregate& one, const Aggregate& other) {
  return one.stands_for_budget() && other.stands_for_budget() &&
         (one.info().has_byte_budget() || have_like_sizes(one, other));
}

GridRow verdict_row(const std::string& control, const std::string& budget,
                    const Aggregates& rivals) {
  std::array<std::vector<std::string>, 3> names;  // better, unclear, worse
  for (const Aggregate* aggregate : rivals) {
    const Difference delta = aggregate->delta.value_or(Difference{});
    const size_t side = gain(*aggregate, delta.mean) > 0 ? 0 : 2;
    names.at(delta.p_value < kSignificance ? side : 1)
        .push_back(fmt::format("{} ({})", aggregate->coords[kPress],
                               aggregate->style().difference(delta.mean)));
  }
  GridRow row{{.text = control}, {.text = budget}};
  for (const auto& list : names)
    row.push_back({.text = list.empty() ? "-" : listed(list, list.size())});
  return row;
}

// The two protocols frame a sample differently by design.
std::vector<Stratum> ignoring_prompts(std::vector<Stratum> strata) {
  for (Stratum& stratum : strata) {
    for (Measurement& sample : stratum.samples) sample.prompt = 0;
  }
  return strata;
}

struct ProtocolPair {
  const Aggregate* hidden;
  const Aggregate* visible;
  Difference gain;
};

Grid question_grid(const Coords& panel, std::vector<ProtocolPair> pairs) {
  std::vector<double*> family(pairs.size());
  std::ranges::transform(pairs, family.begin(),
                         [](ProtocolPair& pair) { return &pair.gain.p_value; });
  holm_adjust(family);
  Grid grid{.title = coords_name(panel),
            .header = {"press", "ratio", "hidden", "visible", "difference", "p (Holm)"},
            .text_columns = 2};
  for (const auto& [hidden, visible, gain] : pairs) {
    const NumberStyle style{.scale = hidden->scale};
    const auto score = [&](const Aggregate* aggregate) {
      const double mean = aggregate->value.value_or(Estimate{}).mean;
      return GridCell{.text = style.number(mean), .sort_key = mean};
    };
    grid.rows.push_back({{.text = hidden->coords[kPress]},
                         {.text = hidden->coords[kRatio]},
                         score(hidden),
                         score(visible),
                         {.text = style.difference(gain.mean),
                          .detail = style.interval(gain.ci95),
                          .sort_key = gain.mean},
                         {.text = p_value_text(gain.p_value), .sort_key = gain.p_value}});
  }
  return grid;
}

}  // namespace

std::vector<Tolerance> tolerances(const std::vector<Aggregate>& aggregates, double max_loss) {
  OrderedMap<Coords, Aggregates> presses;
  for (const Aggregate& aggregate : aggregates) {
    if (!aggregate.info().is_reference())
      presses[without(aggregate.coords, {kRatio})].push_back(&aggregate);
  }
  std::vector<Tolerance> found;
  for (const auto& [coords, budgets] : presses) {
    if (std::ranges::any_of(
            budgets, [](const Aggregate* aggregate) { return aggregate->delta.has_value(); })) {
      found.push_back(tolerance_of(budgets, max_loss));
    }
  }
  return found;
}

std::vector<Grid> tolerance_grids(const std::vector<Aggregate>& aggregates, double max_loss) {
  OrderedMap<Coords, std::vector<GridRow>> panels;
  for (const Tolerance& tolerance : tolerances(aggregates, max_loss)) {
    panels[tolerance.press->panel()].push_back({{.text = press_name(tolerance)},
                                                budget_cell(tolerance.on_average),
                                                budget_cell(tolerance.with_confidence)});
  }
  std::vector<Grid> grids;
  for (const auto& [panel, rows] : panels) {
    grids.push_back({.title = fmt::format("{}: the largest compression that loses at most {}",
                                          coords_name(panel), max_loss),
                     .header = {"press", "on average", "by the 95% interval"},
                     .rows = rows});
  }
  return grids;
}

std::vector<Grid> control_grids(const Study& study) {
  const CoordOrder order(study.cells);
  OrderedMap<Coords, std::vector<GridRow>> panels;
  for (const std::string control : {"random", "streaming_llm"}) {
    const std::vector<Aggregate> aggregates = leaderboard(study, {.against = control});
    OrderedMap<Coords, std::map<size_t, Aggregates>> rivals;
    std::map<Coords, const Aggregate*> controls;
    for (const Aggregate& aggregate : aggregates) {
      if (aggregate.info().label == control || aggregate.info().press == control) {
        controls.emplace(without(aggregate.coords, {kPress}), &aggregate);
      }
    }
    for (const Aggregate& aggregate : aggregates) {
      const auto rival = controls.find(without(aggregate.coords, {kPress}));
      if (!aggregate.delta || rival == controls.end() || !is_fair_pair(aggregate, *rival->second))
        continue;
      rivals[aggregate.panel()][order.rank(kRatio, aggregate.coords[kRatio])].push_back(&aggregate);
    }
    for (const auto& [panel, by_budget] : rivals) {
      for (const auto& [rank, group] : by_budget) {
        panels[panel].push_back(verdict_row(control, group.front()->coords[kRatio], group));
      }
    }
  }
  std::vector<Grid> grids;
  for (const auto& [panel, rows] : panels) {
    grids.push_back(
        {.title = coords_name(panel),
         .header = {"control", budget_heading(study), "better", "no clear difference", "worse"},
         .text_columns = 5,
         .rows = rows});
  }
  return grids;
}

std::vector<Grid> question_grids(const std::vector<Aggregate>& aggregates) {
  std::map<Coords, const Aggregate*> visible;
  for (const Aggregate& aggregate : aggregates) {
    if (aggregate.coords[kProtocol] == kQuestionVisible) {
      visible[without(aggregate.coords, {kProtocol})] = &aggregate;
    }
  }
  OrderedMap<Coords, std::vector<ProtocolPair>> panels;
  for (const Aggregate& hidden : aggregates) {
    const auto twin = visible.find(without(hidden.coords, {kProtocol}));
    if (hidden.coords[kProtocol] != kQuestionHidden || twin == visible.end()) continue;
    const std::optional<Difference> gain =
        paired_difference(ignoring_prompts(twin->second->strata), hidden.strata, hidden.scale);
    if (gain)
      panels[without(hidden.panel(), {kProtocol})].push_back({&hidden, twin->second, *gain});
  }
  std::vector<Grid> grids;
  for (const auto& [panel, pairs] : panels) grids.push_back(question_grid(panel, pairs));
  return grids;
}

}  // namespace kvbench::results

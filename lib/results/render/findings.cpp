#include "results/render/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis/display.h"
#include "results/format/groups.h"

namespace kvbench::results {
namespace {

using Entries = std::vector<const Entry*>;

constexpr std::string_view kQuestionHidden = "question_hidden";
constexpr std::string_view kQuestionVisible = "question_visible";

double gain(const Entry& entry, double difference) {
  return entry.higher_is_better ? difference : -difference;
}

// The budget as a share of the context. A count may exceed the context and still bind the answer.
double mildness_of(const Entry* entry) {
  const CellInfo& info = entry->info();
  if (!info.token_budget) return 1 - info.compression_ratio.value_or(0);
  double tokens = 0;
  for (const CellResults* cell : entry->cells)
    tokens += mean_of(*cell, "context_tokens").value_or(0);
  return static_cast<double>(*info.token_budget) /
         std::max(1.0, tokens / static_cast<double>(entry->cells.size()));
}

Tolerance tolerance_of(Entries budgets, double max_loss) {
  // A loss of exactly the limit must not be lost to rounding.
  const double least_gain = -max_loss - 1e-9;
  Tolerance tolerance{.press = budgets.front()};
  const auto left_out = std::ranges::stable_partition(budgets, &Entry::stands_for_budget);
  if (!left_out.empty()) tolerance.left_out = left_out.front();
  budgets.erase(left_out.begin(), left_out.end());
  std::ranges::stable_sort(budgets, std::greater(), mildness_of);
  bool confident = true;
  for (const Entry* entry : budgets) {
    const std::optional<Difference>& delta = entry->delta;
    if (!delta || entry->incomplete || gain(*entry, delta->mean) < least_gain) break;
    tolerance.on_average = entry;
    confident &= delta->ci95 && std::min(gain(*entry, delta->ci95->low),
                                         gain(*entry, delta->ci95->high)) >= least_gain;
    if (confident) tolerance.with_confidence = entry;
  }
  return tolerance;
}

GridCell budget_cell(const Entry* entry) {
  if (entry == nullptr) return {.text = "-", .sort_key = 0};
  GridCell cell{.text = entry->place[kRatio], .sort_key = 1 - entry->relative_size()};
  if (entry->size.share) {
    cell.detail = fmt::format("({} of the bytes)", share_text(*entry->size.share));
  } else if (!entry->info().compression_ratio && entry->measured_ratio) {
    cell.detail = fmt::format("@{:.2f}", *entry->measured_ratio);
  }
  return cell;
}

std::string press_name(const Tolerance& tolerance) {
  const std::string& name = tolerance.press->place[kPress];
  if (tolerance.left_out == nullptr) return name;
  return name + (tolerance.left_out->size.is_over_budget ? " (over budget)" : " (as none)");
}

bool is_fair_pair(const Entry& one, const Entry& other) {
  return one.stands_for_budget() && other.stands_for_budget() && have_like_sizes(one, other);
}

GridRow verdict_row(const std::string& control, const std::string& budget, const Entries& rivals) {
  std::array<std::vector<std::string>, 3> names;  // better, unclear, worse
  for (const Entry* entry : rivals) {
    const Difference delta = entry->delta.value_or(Difference{});
    const size_t side = gain(*entry, delta.mean) > 0 ? 0 : 2;
    names.at(delta.p_value < kSignificance ? side : 1)
        .push_back(
            fmt::format("{} ({})", entry->place[kPress], entry->style().difference(delta.mean)));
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
  const Entry* hidden;
  const Entry* visible;
  Difference gain;
};

Grid question_grid(const Place& panel, std::vector<ProtocolPair> pairs) {
  std::vector<Difference*> family;
  family.reserve(pairs.size());
  for (ProtocolPair& pair : pairs) family.push_back(&pair.gain);
  adjust_p_values(family);
  Grid grid{.title = place_name(panel),
            .header = {"press", "ratio", "hidden", "visible", "difference", "p (Holm)"},
            .text_columns = 2};
  for (const auto& [hidden, visible, gain] : pairs) {
    const NumberStyle style{.scale = hidden->scale};
    const auto score = [&](const Entry* entry) {
      const double mean = entry->value.value_or(Estimate{}).mean;
      return GridCell{.text = style.number(mean), .sort_key = mean};
    };
    grid.rows.push_back({{.text = hidden->place[kPress]},
                         {.text = hidden->place[kRatio]},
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

std::vector<Tolerance> tolerances(const std::vector<Entry>& entries, double max_loss) {
  Groups<Place, Entries> presses;
  for (const Entry& entry : entries) {
    if (!entry.info().is_reference()) presses[without(entry.place, {kRatio})].push_back(&entry);
  }
  std::vector<Tolerance> found;
  for (const auto& [place, budgets] : presses) {
    if (std::ranges::any_of(budgets, [](const Entry* entry) { return entry->delta.has_value(); })) {
      found.push_back(tolerance_of(budgets, max_loss));
    }
  }
  return found;
}

std::vector<Grid> tolerance_grids(const std::vector<Entry>& entries, double max_loss) {
  Groups<Place, std::vector<GridRow>> panels;
  for (const Tolerance& tolerance : tolerances(entries, max_loss)) {
    panels[tolerance.press->panel()].push_back({{.text = press_name(tolerance)},
                                                budget_cell(tolerance.on_average),
                                                budget_cell(tolerance.with_confidence)});
  }
  std::vector<Grid> grids;
  for (const auto& [panel, rows] : panels) {
    grids.push_back({.title = fmt::format("{}: the largest compression that loses at most {}",
                                          place_name(panel), max_loss),
                     .header = {"press", "on average", "by the 95% interval"},
                     .rows = rows});
  }
  return grids;
}

std::vector<Grid> control_grids(const Study& study) {
  const PlaceOrder order(study.cells);
  Groups<Place, std::vector<GridRow>> panels;
  for (const std::string control : {"random", "streaming_llm"}) {
    const std::vector<Entry> entries = leaderboard(study, {.against = control});
    Groups<Place, std::map<size_t, Entries>> rivals;
    std::map<Place, const Entry*> controls;
    for (const Entry& entry : entries) {
      if (entry.info().label == control || entry.info().press == control) {
        controls.emplace(without(entry.place, {kPress}), &entry);
      }
    }
    for (const Entry& entry : entries) {
      const auto rival = controls.find(without(entry.place, {kPress}));
      if (!entry.delta || rival == controls.end() || !is_fair_pair(entry, *rival->second)) continue;
      rivals[entry.panel()][order.rank(kRatio, entry.place[kRatio])].push_back(&entry);
    }
    for (const auto& [panel, by_budget] : rivals) {
      for (const auto& [rank, group] : by_budget) {
        panels[panel].push_back(verdict_row(control, group.front()->place[kRatio], group));
      }
    }
  }
  std::vector<Grid> grids;
  for (const auto& [panel, rows] : panels) {
    grids.push_back({.title = place_name(panel),
                     .header = {"control", "ratio", "better", "no clear difference", "worse"},
                     .text_columns = 5,
                     .rows = rows});
  }
  return grids;
}

std::vector<Grid> question_grids(const std::vector<Entry>& entries) {
  std::map<Place, const Entry*> visible;
  for (const Entry& entry : entries) {
    if (entry.place[kProtocol] == kQuestionVisible) {
      visible[without(entry.place, {kProtocol})] = &entry;
    }
  }
  Groups<Place, std::vector<ProtocolPair>> panels;
  for (const Entry& hidden : entries) {
    const auto twin = visible.find(without(hidden.place, {kProtocol}));
    if (hidden.place[kProtocol] != kQuestionHidden || twin == visible.end()) continue;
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

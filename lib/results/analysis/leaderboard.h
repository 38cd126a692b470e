#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/analysis/cache_size.h"
#include "results/analysis/dimensions.h"
#include "results/analysis/display.h"
#include "results/analysis/statistics.h"
#include "results/analysis/summary.h"

// The numbers of a table, before they are laid out.
namespace kvbench::results {

// What entries are ranked by, and over which cells.
struct Contest {
  std::string measure{kScore};
  std::string against{kBaselinePress};  // a press or a label
  std::vector<Dimension> averaged{kCategory, kTask};
  // The averaged dimension whose names weigh the same. Within a name, each cell does.
  Dimension balanced = kTask;
};

// One press at one budget, averaged over some cells.
struct Entry {
  Place place;
  std::vector<const CellResults*> cells;
  std::vector<Stratum> strata;  // one for each cell
  Scale scale = Scale::kPercent;
  bool higher_is_better = true;
  bool is_in_bytes = false;

  std::optional<Estimate> value;
  std::optional<double> measured_ratio;
  std::optional<double> cache_bytes;
  CacheSize size;  // a flag is set if it is for any of the cells
  int64_t errors = 0;
  // Lines failed or are still to come, or another press has a task that this lacks.
  bool incomplete = false;

  // Against Contest::against, with the p-value adjusted over all presses and budgets.
  std::optional<Difference> delta;
  // Among the entries of like size at its budget: whether none has a better mean,
  bool is_top = false;
  // and whether it is the best or not significantly worse.
  bool leads = false;

  [[nodiscard]] const CellInfo& info() const { return cells.front()->info; }
  // What the entries that are compared with this one have in common.
  [[nodiscard]] Place panel() const { return without(place, {kPress, kRatio}); }
  // Whether its score says anything about the budget that it stands under.
  [[nodiscard]] bool stands_for_budget() const {
    return !size.is_over_budget && !size.repeats_baseline;
  }
  // Its share of the uncompressed cache: by bytes, else by entries, else as asked.
  [[nodiscard]] double relative_size() const {
    return size.share.value_or(1 - measured_ratio.value_or(info().compression_ratio.value_or(0)));
  }
  [[nodiscard]] NumberStyle style(std::optional<int64_t> digits = {}) const {
    return {.scale = scale, .digits = digits, .is_in_bytes = is_in_bytes};
  }
};

bool have_like_sizes(const Entry& one, const Entry& other);

// The entries point into the study.
std::vector<Entry> leaderboard(const Study& study, const Contest& contest);

// Replaces the p-values of a family of tests by Holm's.
void adjust_p_values(const std::vector<Difference*>& family);

}  // namespace kvbench::results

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

// Says what is measured, and over which dimensions it is averaged.
struct RankingOptions {
  std::string measure{kScore};
  std::string against{kBaselinePress};  // a press or a label
  std::vector<Dimension> averaged{kCategory, kTask};
  // Each name in this averaged dimension gets the same weight, which its sample sets share equally.
  Dimension balanced = kTask;
  SizeKind size = SizeKind::kHeld;
};

// One cell's result, averaged over some sample sets. It is one number of a table.
struct Aggregate {
  Coords coords;
  std::vector<const CellResults*> cells;
  std::vector<Stratum> strata;  // one for each cell
  Scale scale = Scale::kPercent;
  bool higher_is_better = true;
  bool is_in_bytes = false;

  std::optional<Estimate> value;
  std::optional<double> measured_ratio;
  std::optional<double> cache_bytes;
  // Its bytes and share are of the kind that RankingOptions::size names. A flag is set if it is
  // for any of the cells.
  CacheSize size;
  ByteAmount held;
  int64_t errors = 0;
  // Some answers failed or are still to come, or another press has a task that this one lacks.
  bool incomplete = false;
  bool has_stopped = false;  // On some sample set, it reached the config's precision early.

  // The difference from RankingOptions::against. Its p-value is adjusted over all cells of the
  // panel.
  std::optional<Difference> delta;
  // No aggregate of like size at this budget has a better mean.
  bool is_top = false;
  // It is the best of those, or not significantly worse than the best.
  bool leads = false;
  // No aggregate of the panel, at any budget, is better and no larger, or smaller and no worse.
  bool is_on_frontier = false;

  [[nodiscard]] const CellInfo& info() const { return cells.front()->info; }
  // The coordinates that it shares with the aggregates that it is compared with.
  [[nodiscard]] Coords panel() const { return without(coords, {kPress, kRatio}); }
  // Whether its score says anything about the budget that it stands under.
  [[nodiscard]] bool stands_for_budget() const {
    return !size.is_over_budget && !size.repeats_baseline;
  }
  // Its share of the uncompressed cache, in bytes if they are known, and otherwise in entries.
  [[nodiscard]] double relative_size() const {
    return size.share.value_or(1 - measured_ratio.value_or(info().compression_ratio.value_or(0)));
  }
  // The mean of a field or metric, with the weights that the sample sets have in the value.
  [[nodiscard]] std::optional<double> mean(std::string_view column) const;
  [[nodiscard]] NumberStyle style(std::optional<int64_t> digits = {}) const {
    return {.scale = scale, .digits = digits, .is_in_bytes = is_in_bytes};
  }
};

bool have_like_sizes(const Aggregate& one, const Aggregate& other);

// The aggregates point into the study.
std::vector<Aggregate> leaderboard(const Study& study, const RankingOptions& ranking);

}  // namespace kvbench::results

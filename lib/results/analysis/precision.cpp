#include "results/analysis/precision.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "results/analysis/summary.h"

namespace kvbench::results {

// Each judgement waits for all answers so far, which ends a batch. Steps of a twentieth keep those
// few, and take only 2.5% more samples on average than judging after every context.
int64_t next_judged_at(int64_t contexts) {
  constexpr int64_t kLeastStep = 10;
  constexpr int64_t kOneIn = 20;
  return contexts + std::max(kLeastStep, contexts / kOneIn);
}

bool is_precise(const Stratum& scores, double precision) {
  const std::optional<Estimate> score = estimate({&scores, 1}, Scale::kPercent);
  return score && score->ci95 && score->ci95->high - score->ci95->low <= 2 * precision;
}

// Only what the interval depends on is kept, since a study may have a million records.
void RunningScore::add(const Record& record) {
  Record kept{.cell = record.cell,
              .context_id = record.context_id,
              .sample_id = record.sample_id,
              .repeat = record.repeat,
              .turn = record.turn,
              .score = record.score};
  for (const auto& [name, value] : record.metrics) {
    if (name.starts_with("weight")) kept.metrics[name] = value;
  }
  builder_.add(kept);
}

bool RunningScore::is_precise(double precision) const {
  const std::vector<CellResults> cells = StudyBuilder(builder_).finish();
  return !cells.empty() && results::is_precise(stratum_of(cells.front(), kScore), precision);
}

}  // namespace kvbench::results

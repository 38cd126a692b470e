#pragma once

#include <cstdint>

#include "results/analysis/statistics.h"
#include "results/record/study.h"

// The rule by which a cell stops taking samples. docs/config.md describes it.
namespace kvbench::results {

// A cell that has been judged on this many contexts, or on none, is next judged on that many.
int64_t next_judged_at(int64_t contexts);

// Whether half the 95% interval of these percentages is at most `precision` points.
bool is_precise(const Stratum& scores, double precision);

// The scores of one cell on one sample set, as they come in.
class RunningScore {
 public:
  // The record must be without an error, and must be added only once.
  void add(const Record& record);
  // Goes by the very interval that tables would show for these records.
  [[nodiscard]] bool is_precise(double precision) const;

 private:
  StudyBuilder builder_{std::filesystem::path()};
};

}  // namespace kvbench::results

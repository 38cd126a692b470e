#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "results/analysis/statistics.h"
#include "results/record/study.h"

// What the lines of one cell come to. A measure is "score", "pass@K", or the name of a numeric
// field or metric. Errors count in none of them.
namespace kvbench::results {

inline constexpr std::string_view kScore = "score";

Scale scale_of(const CellInfo& cell, std::string_view measure);
bool higher_is_better(const CellInfo& cell, std::string_view measure);

// One measurement for each sample that has the measure: the mean of its repeats.
Stratum stratum_of(const CellResults& cell, std::string_view measure);

std::optional<Estimate> estimate(const CellResults& cell, std::string_view measure);
std::optional<Difference> paired_difference(const CellResults& subject,
                                            const CellResults& reference, std::string_view measure);

// The plain mean of a field or metric over the lines that have it.
std::optional<double> mean_of(const CellResults& cell, std::string_view column);

// Visits the scored lines that two cells have for the same sample and repeat.
void for_each_shared_line(const CellResults& one, const CellResults& other,
                          const std::function<void(const Observation&, const Observation&)>& visit);

// How the lines of two cells on the same task relate.
struct Overlap {
  int64_t shared = 0;  // by sample and repeat
  int64_t other_prompt = 0;
  int64_t other_score = 0;
};
Overlap overlap_of(const CellResults& one, const CellResults& other);

// The uncompressed cell on the prompts of each cell, or null.
std::vector<const CellResults*> baselines_of(const std::vector<CellResults>& cells);

// Sets `mean_key` and `interval_key`, to null where there is no value.
void add_estimate(const std::optional<Estimate>& estimate, const char* mean_key,
                  const char* interval_key, Json& object);

// An element of `cells` in results.json.
Json summarize(const CellResults& cell, const CellResults* baseline);

}  // namespace kvbench::results

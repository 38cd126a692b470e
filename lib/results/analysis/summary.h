#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "base/json_fwd.h"
#include "results/analysis/statistics.h"
#include "results/record/study.h"

// Statistics of one cell's records. A measure is "score", "pass@K", or the name of a numeric field
// or metric. Answers that failed count in no measure.
namespace kvbench::results {

inline constexpr std::string_view kScore = "score";
// This metric is 1 if an answer ends in a loop, and otherwise 0. As a measure it is in percent.
inline constexpr std::string_view kLoops = "loops";

Scale scale_of(const CellInfo& cell, std::string_view measure);
bool higher_is_better(const CellInfo& cell, std::string_view measure);

// One measurement for each sample, or turn of one, that has the measure: the mean of its repeats.
Stratum stratum_of(const CellResults& cell, std::string_view measure);

std::optional<Estimate> estimate(const CellResults& cell, std::string_view measure);
std::optional<Difference> paired_difference(const CellResults& subject,
                                            const CellResults& reference, std::string_view measure);

// The plain mean of a field or metric over the records that have it.
std::optional<double> mean_of(const CellResults& cell, std::string_view column);

// Cells that stopped at a precision have different samples, whose contexts may differ in length.
// So their sizes are compared on the samples of the one that stopped first, which all others have.
class CommonSamples {
 public:
  // The cells have the same prompts. If none of them has stopped, every sample counts.
  explicit CommonSamples(const std::vector<const CellResults*>& cells = {});

  [[nodiscard]] bool has(const RecordDigest& record) const {
    return samples_.empty() || samples_.contains(record.sample);
  }
  // A cell that has none of the samples gets the mean of its own.
  [[nodiscard]] std::optional<double> mean(const CellResults& cell, std::string_view column) const;

 private:
  std::unordered_set<uint64_t> samples_;
};

// Visits the scored records that two cells have for the same sample, turn and repeat.
void for_each_shared_record(
    const CellResults& one, const CellResults& other,
    const std::function<void(const RecordDigest&, const RecordDigest&)>& visit);

// Counts the records that two cells share, and those of them whose prompts or scores differ.
struct Overlap {
  int64_t shared = 0;  // by sample, turn and repeat
  int64_t other_prompt = 0;
  int64_t other_score = 0;
};
Overlap overlap_of(const CellResults& one, const CellResults& other);

// The uncompressed cell on the prompts of each cell, or null.
std::vector<const CellResults*> baselines_of(const std::vector<CellResults>& cells);

// An element of `cells` in results.json.
Json summarize(const CellResults& cell, const CellResults* baseline);

}  // namespace kvbench::results

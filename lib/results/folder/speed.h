#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "results/record/description.h"
#include "results/record/study.h"

// bench.json: what each cell costs when it runs alone. docs/results.md describes every field.
namespace kvbench::results {

inline constexpr std::string_view kBenchFile = "bench.json";

// One measurement for each repeat.
using Seconds = std::vector<double>;

// Nothing if there are no measurements.
std::optional<double> median_of(Seconds seconds);

struct Speed {
  CellInfo cell;  // the figures stand for the other subtasks too
  std::string sample_id;
  Description description;  // of the answer that was timed
  std::string device;
  std::string dtype;
  int64_t threads = 0;
  std::string error;  // if there is one, nothing was measured

  int64_t context_tokens = 0;
  int64_t question_tokens = 0;
  int64_t new_tokens = 0;
  Seconds prefill;
  Seconds scoring;
  Seconds compaction;
  Seconds question;
  Seconds token;  // empty if the answer has only one
  int64_t cache_bytes = 0;
  int64_t peak_cache_bytes = 0;
  int64_t final_cache_bytes = 0;
  int64_t full_cache_bytes = 0;
  std::optional<int64_t> read_bytes{};
  std::optional<int64_t> state_bytes{};
  std::optional<int64_t> peak_resident_bytes;
  std::optional<int64_t> peak_device_bytes;
};

// `visit` is called with each field's name and a reference to it.
void visit_times(auto& speed, const auto& visit) {
  visit("prefill_seconds", speed.prefill);
  visit("scoring_seconds", speed.scoring);
  visit("compaction_seconds", speed.compaction);
  visit("question_seconds", speed.question);
  visit("token_seconds", speed.token);
}

void visit_peaks(auto& speed, const auto& visit) {
  visit("peak_resident_bytes", speed.peak_resident_bytes);
  visit("peak_device_bytes", speed.peak_device_bytes);
}

// The text of bench.json. The fields of `head` follow the format's version.
std::string bench_text(const Json& head, const std::vector<Speed>& speeds);

// Adds `measured` to the speeds in a bench.json, replacing those of the same cells. Throws
// InputError if the file is damaged.
std::vector<Speed> with_earlier_speeds(const std::filesystem::path& file,
                                       const std::vector<Speed>& measured);

// Gives each cell its figures from the folder's bench.json, if they were measured under the cell's
// own description. A file that cannot be read becomes a warning, since no score depends on it.
Study with_speeds(const std::filesystem::path& folder, Study study);

bool has_speeds(const Study& study);

}  // namespace kvbench::results

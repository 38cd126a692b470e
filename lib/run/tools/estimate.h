#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "run/sweep/runner.h"

// `run --dry-run`: what a run has left to do, and what that will cost on this machine.
namespace kvbench::run {

struct RunEstimate {
  std::vector<std::string> cells;  // their ids
  int64_t stored_answers = 0;
  int64_t missing_answers = 0;
  int64_t missing_contexts = 0;
  double seconds = 0;                          // of the whole command
  double most_seconds = 0;                     // the same if every answer reaches max_new_tokens
  std::optional<int64_t> peak_resident_bytes;  // none if there is nothing to do
  std::optional<int64_t> peak_device_bytes;
  std::vector<std::string> warnings;
};

// Checks all that run_study checks, refuses a script that does not compile, and leaves the output
// folder alone.
RunEstimate estimate_run(Config config, const RunOptions& options);

std::string to_text(const RunEstimate& estimate);
Json to_json(const RunEstimate& estimate);

}  // namespace kvbench::run

#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "results/folder/shard.h"
#include "results/record/study.h"
#include "run/config/config.h"
#include "run/sweep/progress.h"

namespace kvbench::run {

struct RunOptions {
  bool fresh = false;  // moves earlier results aside first
  std::optional<results::Shard> shard;
  std::function<void(std::string_view)> note;  // tells the user what is happening
  ProgressListener progress{};

  [[nodiscard]] std::filesystem::path folder(const Config& config) const {
    const std::filesystem::path output = config.output;
    return shard ? output / shard->name() : output;
  }
};

struct RunResult {
  results::Study study;
  int64_t errors = 0;  // answers that were recorded as errors
};

// Makes the answers that the config's output folder lacks. All input is checked before the folder
// is touched and the weights are loaded. If anything stops the sweep, results.json is still
// written.
RunResult run_study(Config config, const RunOptions& options);

}  // namespace kvbench::run

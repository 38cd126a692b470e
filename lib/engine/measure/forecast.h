#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/engine.h"

// What jobs will cost, from doing a small part of their work.
namespace kvbench::engine {

// Gives the jobs on the next context, or none if there is no other. Their on_outcome is not used.
using JobSource = std::function<std::vector<Job>()>;

struct Forecast {
  int64_t contexts = 0;          // that were taken from the source
  double prompt_seconds = 0;     // all but the steps of decoding
  double decode_seconds = 0;     // those steps
  int64_t bytes_not_probed = 0;  // the cache that the real work holds beyond the probe's
  std::string error;             // of some cell, whose cost is then missing
};

// Takes contexts until they fill a wave. Runs the start of each answer on the model's first few
// layers, and extends the times to all layers and to answers that reach their limit. Spends about
// `least_seconds` or more, on repeats.
Forecast forecast_wave(const model::Model& model, const EngineOptions& options,
                       const JobSource& source, double least_seconds);

// Answers contexts in full, so that answers end where they really do.
Forecast measure_jobs(const model::Model& model, const EngineOptions& options,
                      const JobSource& source);

}  // namespace kvbench::engine

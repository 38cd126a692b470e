#pragma once

#include <cstdint>

#include "results/folder/record_writer.h"
#include "run/plan/plan.h"
#include "run/sweep/progress.h"
#include "run/sweep/rounds.h"

namespace kvbench::run {

// Has the engine do the remaining work, and appends each answer as soon as it is finished. Each
// adds one to `answers` at once, so that the count holds if this throws. Returns how many of them
// failed.
int64_t run_sweep(const Plan& plan, const Workload& workload, Rounds& rounds,
                  const model::Model& model, results::RecordWriter& writer, int64_t& answers,
                  const ProgressListener& listener);

}  // namespace kvbench::run

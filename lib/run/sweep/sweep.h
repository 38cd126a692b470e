#pragma once

#include <cstdint>

#include "engine/engine.h"
#include "results/folder/record_writer.h"
#include "run/plan/plan.h"
#include "run/sweep/resume.h"

namespace kvbench::run {

struct SweepCounts {
  int64_t answers = 0;
  int64_t errors = 0;  // among them
};

// Gives the engine what the store lacks, and appends each answer as soon as it is finished. The
// counts are kept up to date, so they hold when this throws.
void run_sweep(const Plan& plan, const Survey& survey, const Backlog& backlog,
               const model::Model& model, results::Store& store, SweepCounts& counts);

}  // namespace kvbench::run

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/job.h"
#include "run/sweep/resume.h"

// From a group of samples to what the engine is asked.
namespace kvbench::run {

// What a query's outcomes are recorded as. The engine may answer after its group is gone.
struct Asked {
  const Group* group;
  const TrialDigest* digest;
  std::shared_ptr<const Trial> trial;
  int64_t repeat;
  std::vector<size_t> cells{};  // indices into the config's
  int64_t prefilled = 0;        // tokens; fewer than the trial's for no_context
};

// A job without its on_outcome.
struct Draft {
  engine::Job job;
  std::vector<Asked> asked;  // for each query
};

// Asks for the lines that are not stored. Throws RunError if a sample is no longer as surveyed.
std::vector<Draft> draft_jobs(const Plan& plan, const Survey& survey, size_t group,
                              const results::StoredLines& stored);

}  // namespace kvbench::run

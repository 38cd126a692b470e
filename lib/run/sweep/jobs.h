#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/job.h"
#include "run/sweep/resume.h"

// Turns a context group into jobs for the engine.
namespace kvbench::run {

// What is needed to turn a request's outcomes into records, however much later they arrive.
struct RequestOrigin {
  const ContextGroup* group;
  std::span<const InputDigest> digests;  // one for each turn of the input
  std::shared_ptr<const SampleInput> input;
  int64_t repeat;
  std::vector<size_t> cells{};  // indices into the config's cells
  int64_t prefilled = 0;        // tokens; fewer than the input's for no_context
};

// A job without its on_outcome.
struct PlannedJob {
  engine::Job job;
  std::vector<RequestOrigin> origins;  // one for each request
};

// Asks for the records that are lacking, and for the other turns of their dialogues. Throws
// RunError if a sample has changed since the workload was listed.
std::vector<PlannedJob> plan_jobs(const Plan& plan, const Workload& workload, size_t group,
                                  const Lacking& lacking, const results::RecordIndex& stored);

}  // namespace kvbench::run

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/measure/baseline.h"
#include "engine/schedule/prefilled_job.h"

namespace kvbench::engine {

using Baselines = std::vector<std::shared_ptr<Baseline>>;  // by turn

// Cells of one request that are bound to give the same answer, and so are decoded once.
struct CellGroup {
  std::shared_ptr<const PrefilledJob> prefilled;
  size_t request_index = 0;
  std::vector<size_t> cells{};
  Baselines baselines{};  // if diagnostics are wanted
  int64_t answered_turns = 0;

  [[nodiscard]] const Request& request() const { return prefilled->job().requests[request_index]; }
  [[nodiscard]] bool is_answered() const { return answered_turns == request().turns(); }
  // Delivers the outcome for each cell, unless its turn has been answered already.
  void deliver(const Outcome& outcome, const Outcome& notes = {});
  // Fails all turns that are not yet answered.
  void fail(const std::string& error);
};

// The uncompressed answers to the group's request. There are none if one of them fails.
Baselines run_baselines(const model::Model& model, const EngineOptions& options,
                        const CellGroup& group);

// Decodes the groups as one batch. If that throws, those not yet answered can be run again.
void answer_groups(const EngineOptions& options, std::span<CellGroup> groups);

}  // namespace kvbench::engine

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/measure/baseline.h"
#include "engine/schedule/prefilled_job.h"

namespace kvbench::engine {

// Cells of one request that are bound to give the same answer, and so are decoded once.
struct CellGroup {
  std::shared_ptr<const PrefilledJob> prefilled;
  size_t request_index = 0;
  std::vector<size_t> cells{};
  std::shared_ptr<Baseline> baseline{};  // if diagnostics are wanted
  bool is_answered = false;

  [[nodiscard]] const Request& request() const { return prefilled->job().requests[request_index]; }
  void fail(const std::string& error);
};

// The uncompressed answer to the group's request. It is null if that answer fails.
std::shared_ptr<Baseline> run_baseline(const model::Model& model, const EngineOptions& options,
                                       const CellGroup& group);

// Decodes the groups as one batch. If that throws, those not yet answered can be run again.
void answer_groups(const EngineOptions& options, std::span<CellGroup> groups);

}  // namespace kvbench::engine

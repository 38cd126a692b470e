#pragma once

#include <memory>
#include <vector>

#include "engine/decode/batch.h"
#include "engine/measure/baseline.h"
#include "engine/schedule/prefilled_job.h"

namespace kvbench::engine {

using Baselines = std::vector<std::shared_ptr<Baseline>>;  // by turn

// Counts towards a total of bytes for as long as it lives.
class Claim {
 public:
  Claim(int64_t& total, int64_t bytes) : total_(&total), bytes_(bytes) { total += bytes; }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { *total_ -= bytes_; }

 private:
  int64_t* total_;
  int64_t bytes_;
};

// A cell's sequence after its question has gone through the model. All repeats of a sample are the
// same up to here, so each is a fork of it.
struct Opening {
  std::shared_ptr<const PrefilledJob> prefilled;
  const Cell* cell;
  Sequence sequence;
  std::shared_ptr<const Claim> claim;
};

// Cells of one request that are bound to give the same answer, and so are decoded once.
struct CellGroup {
  std::shared_ptr<const PrefilledJob> prefilled;
  size_t request_index = 0;
  std::vector<size_t> cells{};
  std::vector<std::shared_ptr<const Claim>> claims{};  // on all that it keeps alive or will own
  Baselines baselines{};                               // if diagnostics are wanted
  std::shared_ptr<const Opening> opening{};            // if it has one, until it starts
  bool has_started = false;
  int64_t answered_turns = 0;

  [[nodiscard]] const Request& request() const { return prefilled->job().requests[request_index]; }
  // The cell that is decoded for all.
  [[nodiscard]] const Cell& first_cell() const { return request().cells[cells[0]]; }
  [[nodiscard]] bool is_answered() const { return answered_turns == request().turns(); }
  // Adds its sequences to the batch. If the batch is cleared, the group can be started again.
  void start(Batch& batch, const EngineOptions& options);
  // Delivers the outcome for each cell, unless its turn has been answered already.
  void deliver(const Outcome& outcome, const Outcome& notes = {});
  // Fails all turns that are not yet answered.
  void fail(const std::string& error);
};

// The uncompressed answers to the group's request. There are none if one of them fails.
Baselines run_baselines(const model::Model& model, const EngineOptions& options,
                        const CellGroup& group);

}  // namespace kvbench::engine

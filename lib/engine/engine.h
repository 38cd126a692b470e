#pragma once

#include <cstdint>
#include <memory>

#include "engine/job.h"

namespace kvbench::model {
class Model;
}

namespace kvbench::engine {

// Where the time of a cell's own prefill goes.
struct PhaseSeconds {
  double prefill = 0;     // what the model would take with no press
  double scoring = 0;     // deciding what to keep
  double compaction = 0;  // copying that out of the full cache
  double repeated = 0;    // work that was done twice, to tell the first two apart
};

struct EngineOptions {
  bool share = true;          // false gives each cell its own prefill and a compacted cache
  int64_t prefill_chunk = 0;  // the most tokens in one forward call; 0 suits the device
  int64_t memory_limit = 0;   // bytes of cache that a batch may hold; 0 suits the device
  uint64_t seed = 42;
  Sampling sampling{};
  bool kl = false;
  bool attention_loss = false;
  bool details = false;
  PhaseSeconds* phases = nullptr;  // if given, each cell that runs alone adds its times

  // Whether each request needs its uncompressed answer, to measure the cells against.
  [[nodiscard]] bool wants_baseline() const { return kl || attention_loss; }
};

// What the uncompressed cache of a context of that many tokens holds.
int64_t full_cache_bytes(const model::Model& model, int64_t tokens);

// Prefills each context once and decodes its cells in batches.
class Engine {
 public:
  // The model must outlive the engine.
  Engine(const model::Model& model, const EngineOptions& options);
  ~Engine();

  // Runs the job, and returns as soon as the batch has room for the cells of another. Answers that
  // have not ended by then go on during later calls.
  // A cell's failure is its outcome. Throws Interrupted, and whatever on_outcome throws.
  void submit(Job job);
  // Finishes all answers.
  void flush();

  // The most bytes of cache that a batch and its contexts have claimed of the memory limit.
  [[nodiscard]] int64_t most_claimed_bytes() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace kvbench::engine

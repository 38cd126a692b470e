#pragma once

#include <memory>
#include <vector>

#include "engine/memory/layer_memory.h"
#include "model/model.h"

namespace kvbench::engine {

using Memories = std::vector<std::unique_ptr<LayerMemory>>;

// The memories of all layers of one sequence, and the account of what they have kept and cost.
class SequenceCache {
 public:
  // The memories hold `kept`, which is the start of the context if its prefill is chunked.
  // `spans_layers` says that no full layer could be freed before the last one was seen.
  SequenceCache(const model::Model& model, Memories memories, std::shared_ptr<const KeptSet> kept,
                int64_t context_tokens, bool spans_layers);
  [[nodiscard]] SequenceCache fork() const;
  // For a press that makes all layers' compressed forms before it frees any full layer.
  void add_full_cache_to_peak();

  [[nodiscard]] const Memories& memories() const { return memories_; }
  [[nodiscard]] int64_t next_position() const { return account_.next_position; }
  [[nodiscard]] int64_t context_tokens() const { return account_.context_tokens; }
  [[nodiscard]] bool takes_single_tokens() const;
  // What it holds now, and the most that it has held since the prefill.
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] int64_t most_held_bytes() const { return account_.bytes.held; }

  // Call this once a pass has been through all layers.
  void advance(int64_t tokens);
  // Call this before each later turn of a dialogue. If it `recompresses`, the press evicts.
  void start_turn(bool recompresses);
  // Call this for each token of an answer, just before it is chosen. The first, whose index is 0,
  // starts a new count of the bytes that are read and held. Each later one follows a step.
  void count_answer_token(int64_t index);
  // Fills in what was kept and what it cost. `details` adds the kept positions.
  void report(const std::vector<int32_t>& evidence, bool details, Outcome& outcome) const;

 private:
  struct Account {
    const model::Model* model;
    int64_t context_tokens;
    int64_t next_position;
    std::shared_ptr<const KeptSet> kept;  // as the context stood once it was compressed
    CacheBytes bytes{};
    std::shared_ptr<const KeptSet> kept_at_turn{};  // if a later turn started with less than that
    int64_t steps = 0;                              // of the current answer
    std::vector<Tally> read_bytes{};                // by layer, summed over those steps
  };

  SequenceCache(Memories memories, Account account)
      : memories_(std::move(memories)), account_(std::move(account)) {}

  // What is held now of the positions below `limit`. The hash continues from `before`.
  [[nodiscard]] KeptSet held(int64_t limit, Hasher before = {}) const;
  [[nodiscard]] int64_t mean_read_bytes() const;
  [[nodiscard]] bool evicted_after_context() const;
  void report_shares(const KeptSet& kept, const std::vector<int32_t>& evidence,
                     Outcome& outcome) const;

  Memories memories_;
  Account account_;
};

// The bytes of one entry in an uncompressed cache.
int64_t entry_bytes(const model::Model& model);

}  // namespace kvbench::engine

#pragma once

#include <memory>
#include <span>
#include <string>

#include "presses/core/press.h"

namespace kvbench::engine {

// How a sequence holds a context that it only reads.
enum class Holding : uint8_t {
  kView,       // as a mask over the shared cache
  kCompacted,  // as a copy of what is kept, so that the full cache can be freed
  kShadow,     // as a view, with edits, storage types and renumbering ignored; see attention_loss
};

// One layer of one sequence: the context that it only reads, and the entries that it owns.
// A sequence whose press changes entries later owns them all.
class LayerState {
 public:
  LayerState(std::shared_ptr<const cache::RaggedCache> full, const presses::Selection& selection,
             const model::LayerSpec& spec, Holding holding, int64_t planned_tokens);

  [[nodiscard]] const model::LayerSpec& spec() const { return *spec_; }
  [[nodiscard]] presses::DecodePolicy::Needs needs() const { return needs_; }
  [[nodiscard]] const presses::DecodePolicy* policy() const { return policy_.get(); }

  // Before attention: takes the pass's entries in. `raw_keys` are the batch's keys before RoPE.
  void admit(const presses::Pass& pass, const Tensor& raw_keys);
  // The pass reads context() through visible(), and what own_entries() gives.
  [[nodiscard]] const cache::RaggedCache* context() const { return context_.get(); }
  [[nodiscard]] const Tensor& visible() const { return visible_; }
  // Under renumbering, this also rewrites the pass's queries.
  [[nodiscard]] kernels::KeyValues own_entries(const presses::Pass& pass) const;
  // After attention.
  void update(const presses::Pass& pass);
  // Between passes: frees the part of the tail that has left the sliding window. The window's part
  // of the context stays allocated, and so does all that a policy or a quantised store owns.
  void expire(int64_t next_position);

  // The steps that would only append, with no new allocation. Those can be recorded.
  [[nodiscard]] int64_t steady_room() const { return context_ ? own_.room() : 0; }
  void count_recorded_step() { own_.extend(); }

  // Weights [slots, group] of the own entries, times factors [heads, group].
  [[nodiscard]] Tensor scaled_by_head(const Tensor& weights, const Tensor& factors) const;
  // bool [heads, limit] on the CPU: the positions below `limit` that are held.
  [[nodiscard]] Tensor held(int64_t limit) const;
  [[nodiscard]] int64_t heads() const { return own_.head_count(); }
  [[nodiscard]] int64_t entries() const;
  [[nodiscard]] int64_t most_own_entries() const { return most_own_entries_; }

  // What the layer would hold alone: now, at most during the last pass, and before the press.
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] int64_t pass_bytes() const { return pass_bytes_; }
  [[nodiscard]] int64_t source_bytes() const { return source_bytes_; }
  // False if, alone, it would use the prefill's tensors as they are.
  [[nodiscard]] bool is_copy() const { return is_copy_; }

 private:
  void read_context(std::shared_ptr<const cache::RaggedCache> full,
                    const presses::Selection& selection, Holding holding);

  const model::LayerSpec* spec_;
  cache::RaggedCache own_;
  std::shared_ptr<const cache::RaggedCache> context_;
  Tensor kept_;     // on the CPU, if only a part of the context is visible; the expired included
  Tensor visible_;  // the same for the kernel
  std::unique_ptr<presses::DecodePolicy> policy_;
  presses::DecodePolicy::Needs needs_;
  bool is_copy_ = true;
  int64_t context_entries_ = 0;
  int64_t context_bytes_ = 0;
  // The tail's entries between these positions are freed. No press evicted them, so they count as
  // held and as entries.
  int64_t context_tokens_ = 0;
  int64_t tail_start_ = 0;
  int64_t source_bytes_;
  int64_t pass_bytes_ = 0;
  int64_t most_own_entries_ = 0;
};

// One layer's attention for passes that have been admitted. Sequences that read one context do so
// together. A pass's first row in `queries` is that of its entries. Fills in each pass's weights.
kernels::Attention attend_layer(std::span<LayerState* const> layers,
                                std::span<presses::Pass> passes, const kernels::Queries& queries);

}  // namespace kvbench::engine

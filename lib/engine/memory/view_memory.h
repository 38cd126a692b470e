#pragma once

#include "engine/memory/layer_memory.h"

namespace kvbench::engine {

// A layer that only reads its context, which other sequences may read too. The question and the
// answer go into a tail of its own.
class ViewMemory : public LayerMemory {
 public:
  struct Context {
    std::shared_ptr<const cache::RaggedCache> entries;
    KeptLayer kept;
    Tensor mask;  // the part of `entries` that is visible; undefined for all
    bool is_copy;
  };

  ViewMemory(const model::LayerSpec& spec, Context context, cache::RaggedCache tail,
             int64_t planned_tokens);

  [[nodiscard]] std::unique_ptr<LayerMemory> fork() const override {
    return std::make_unique<ViewMemory>(*this);
  }
  void prepare(int64_t count, cache::Clearing& clearing) override {
    if (own_.slots() == 0) own_.allocate(count, clearing);
  }
  void admit(const presses::Pass& pass) override;
  void attend(presses::Pass& pass, BatchAttention& attention) const override;
  // Only the tail is cut. What the window held of the context stays allocated.
  void expire(int64_t next_position) override;

  [[nodiscard]] int64_t capturable_steps() const override { return own_.room(); }
  [[nodiscard]] Tensor held(int64_t limit) const override;
  [[nodiscard]] int64_t entries() const override;
  [[nodiscard]] int64_t bytes() const override { return context_bytes_ + tail_bytes_; }
  [[nodiscard]] Tally step_read_bytes(int64_t position) const override;
  [[nodiscard]] bool is_copy() const override { return context_.is_copy; }

 private:
  Context context_;
  int64_t context_bytes_;
  int64_t tail_bytes_ = 0;  // Each step asks for them several times, and they seldom change.
  // The tail's entries before this position are freed. No press evicted them, so they count as
  // held.
  int64_t tail_start_;
};

}  // namespace kvbench::engine

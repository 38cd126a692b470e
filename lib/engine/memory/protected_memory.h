#pragma once

#include "engine/memory/own_memory.h"

namespace kvbench::engine {

// A layer with a decode policy, whose protected entries lie apart, where the policy cannot see
// them.
class ProtectedMemory final : public OwnMemory {
 public:
  ProtectedMemory(const PressedLayer& layer, cache::RaggedCache protected_entries,
                  cache::RaggedCache others, int64_t planned_tokens)
      : OwnMemory(layer.spec, std::move(others), layer.selection, planned_tokens),
        protected_(std::make_shared<cache::RaggedCache>(std::move(protected_entries))) {}

  [[nodiscard]] std::unique_ptr<LayerMemory> fork() const override {
    return std::make_unique<ProtectedMemory>(*this);
  }
  void attend(presses::Pass& pass, BatchAttention& attention) const override {
    attention.read_context(*protected_, {pass.entries.first_row, pass.entries.count});
    OwnMemory::attend(pass, attention);
  }

  [[nodiscard]] Tensor held(int64_t limit) const override {
    return OwnMemory::held(limit).logical_or(protected_->held(limit));
  }
  [[nodiscard]] int64_t entries() const override {
    return OwnMemory::entries() + protected_->slots();
  }
  [[nodiscard]] int64_t bytes() const override { return OwnMemory::bytes() + protected_->bytes(); }
  [[nodiscard]] Tally step_read_bytes(int64_t position) const override {
    Tally read = count_seen(*protected_, position).times(protected_->read_bytes_per_entry());
    read.add(OwnMemory::step_read_bytes(position));
    return read;
  }

 private:
  [[nodiscard]] int64_t longest_head() const override {
    return OwnMemory::longest_head() + protected_->longest_head();
  }

  std::shared_ptr<const cache::RaggedCache> protected_;
};

}  // namespace kvbench::engine

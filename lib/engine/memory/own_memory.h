#pragma once

#include "engine/memory/layer_memory.h"

namespace kvbench::engine {

// A layer that owns all its entries, because its press has a decode policy or a store.
// It keeps the entries that have left a sliding window, since the press decides on those too.
class OwnMemory : public LayerMemory {
 public:
  OwnMemory(const model::LayerSpec& spec, cache::RaggedCache entries,
            const presses::Selection& selection, int64_t planned_tokens);
  OwnMemory(const OwnMemory& other);

  [[nodiscard]] std::unique_ptr<LayerMemory> fork() const override {
    return std::make_unique<OwnMemory>(*this);
  }
  void admit(const presses::Pass& pass) override;
  void attend(presses::Pass& pass, BatchAttention& attention) const override;
  void update(const presses::Pass& pass) override;
  [[nodiscard]] Tensor vote() const override { return policy_ ? policy_->vote(own_) : Tensor(); }
  void follow_vote(const Tensor& mean) override;
  void cut() override;

  [[nodiscard]] int64_t bytes() const override;
  [[nodiscard]] int64_t pass_bytes() const override { return std::max(admitted_bytes_, bytes()); }
  [[nodiscard]] Tally step_read_bytes(int64_t /*position*/) const override {
    return step_entries_.times(own_.read_bytes_per_entry());
  }
  [[nodiscard]] presses::DecodePolicy::Needs needs() const override { return needs_; }
  [[nodiscard]] bool watches_passes() const override { return policy_ || renumbering_; }
  void report(Outcome& outcome) const override;

 protected:
  // How many of these entries the query at that position has inside its sliding window.
  [[nodiscard]] Tally count_seen(const cache::RaggedCache& entries, int64_t position) const;
  [[nodiscard]] virtual int64_t longest_head() const { return own_.longest_head(); }

 private:
  std::unique_ptr<presses::DecodePolicy> policy_;
  std::shared_ptr<const presses::Renumbering> renumbering_;
  presses::DecodePolicy::Needs needs_;
  int64_t admitted_bytes_ = 0;  // after the last pass was stored, and before anything was evicted
  int64_t most_head_entries_ = 0;
  Tally step_entries_;  // those that the last step attended to
};

}  // namespace kvbench::engine

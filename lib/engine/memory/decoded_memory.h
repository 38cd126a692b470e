#pragma once

#include "cache/ledger.h"
#include "engine/memory/view_memory.h"

namespace kvbench::engine {

// A quantised layer of a shared sweep on a GPU. A GPU attends only to restored entries, so this
// holds them restored, and counts the bytes of their codes. Its steps can then run as a CUDA graph.
class DecodedMemory final : public ViewMemory {
 public:
  // `coded` has the layer's kept entries in the selection's store, and `ledger` is its ledger.
  DecodedMemory(const PressedLayer& layer, const cache::RaggedCache& coded, cache::Ledger ledger,
                int64_t planned_tokens);

  [[nodiscard]] std::unique_ptr<LayerMemory> fork() const override {
    return std::make_unique<DecodedMemory>(*this);
  }
  void update(const presses::Pass& pass) override;
  void round(const presses::Pass& pass, BatchRounding& rounding) override;
  void count_captured_step() override;

  [[nodiscard]] int64_t bytes() const override { return ledger_.bytes(); }
  [[nodiscard]] int64_t pass_bytes() const override {
    return std::max(ledger_.pass_bytes(), bytes());
  }
  [[nodiscard]] Tally step_read_bytes(int64_t /*position*/) const override {
    return {static_cast<double>(entries()) * ledger_.read_bytes_per_entry()};
  }

 private:
  cache::Store store_;
  cache::Ledger ledger_;
};

}  // namespace kvbench::engine

#pragma once

#include <span>
#include <vector>

#include "engine/decode/answer.h"

namespace kvbench::engine {

// The uncompressed answer to a request, against which the diagnostics measure each cell.
class Baseline {
 public:
  // Only a traced baseline can measure attention_loss.
  Baseline(const model::Model& model, bool traced) : trace_(traced ? model.layers() : 0) {}

  // Makes the generation of the uncompressed answer leave its steps here.
  void observe(Generation& generation);
  [[nodiscard]] const Tokens& tokens() const { return tokens_; }
  // Outputs are far smaller than logits, so those are computed again. See Generation::reference.
  [[nodiscard]] std::span<const Tensor> outputs() const {
    return {outputs_.data(), tokens_.size()};
  }

  // The attention weight that falls outside a cell's entries, as a mean over layers, heads and the
  // passes after the prefill. attention_loss_500 and so on are the means over the first 500, 1000,
  // ... passes. `shadow` is the cell's cache under Compression::evictions_only. Its policies run
  // beside the uncompressed answer, and see the weights of the full cache.
  [[nodiscard]] presses::Metrics attention_loss(SequenceCache& shadow,
                                                const Tokens& question) const;

 private:
  Trace trace_;
  Tokens tokens_;
  std::vector<Tensor> outputs_;
};

// Measures kl and top1_flips, for a cell that is forced to give the baseline's tokens. The sums
// stay on the device until the answer has ended.
class Divergence {
 public:
  void add(const Step& step);
  [[nodiscard]] presses::Metrics means() const;

 private:
  Tensor sums_;  // float64 [2]
  int64_t steps_ = 0;
};

}  // namespace kvbench::engine

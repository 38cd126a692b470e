#pragma once

#include <map>
#include <vector>

#include "engine/decode/answer.h"

namespace kvbench::engine {

// The uncompressed answer to a request, against which the diagnostics measure each cell.
class Baseline {
 public:
  // Only a traced baseline can measure attention_loss.
  Baseline(const model::Model& model, bool traced)
      : model_(model), trace_(traced ? model.layers() : 0) {}

  // Makes the generation of the uncompressed answer leave its steps here.
  void observe(Generation& generation);
  [[nodiscard]] const Tokens& tokens() const { return tokens_; }

  // Adds one step's part of kl and top1_flips, for a cell that is forced to give the same tokens.
  void compare(const Step& step, presses::Metrics& metrics);

  // The attention weight that falls outside a cell's entries, as a mean over layers, heads and the
  // passes after the prefill. attention_loss_500 and so on are the means over the first 500, 1000,
  // ... passes. `shadow` is the cell's cache under Compression::evictions_only. Its policies run
  // beside the uncompressed answer, and see the weights of the full cache.
  [[nodiscard]] presses::Metrics attention_loss(SequenceCache& shadow,
                                                const Tokens& question) const;

 private:
  // float64 [vocabulary]. Outputs are far smaller than logits, so the logits are computed again.
  Tensor log_probabilities(int64_t step);

  const model::Model& model_;
  Trace trace_;
  Tokens tokens_;
  std::vector<Tensor> outputs_;
  std::map<int64_t, Tensor> recent_;
};

}  // namespace kvbench::engine

#pragma once

#include <map>
#include <vector>

#include "engine/decode/forward.h"

namespace kvbench::engine {

// The uncompressed answer to a query, against which the diagnostics measure each cell.
class Baseline {
 public:
  Baseline(const model::Model& model, bool traced)
      : model_(model), trace_(traced ? model.layers() : 0) {}

  // Notes the model's output [1, hidden_size] at one step, and the token that followed.
  void record(const Tensor& output, Token token);
  [[nodiscard]] Trace* trace() { return trace_.empty() ? nullptr : &trace_; }

  [[nodiscard]] const Tokens& tokens() const { return tokens_; }
  // float64 [vocabulary]. Outputs are far smaller than logits, so these are computed again.
  Tensor log_probabilities(int64_t step);

  // Runs a cell's policies beside the traced answer, on the full cache's own weights. Gives the
  // mean weight outside the cell's entries, over layers, heads and the steps after the prefill, as
  // attention_loss, and over the first 500, 1000, ... steps as attention_loss_500 and so on.
  // The cache must be held as Holding::kShadow.
  [[nodiscard]] presses::Metrics attention_loss(SequenceCache& shadow,
                                                const Tokens& question) const;

 private:
  const model::Model& model_;
  Trace trace_;
  Tokens tokens_;
  std::vector<Tensor> outputs_;
  std::map<int64_t, Tensor> recent_;
};

}  // namespace kvbench::engine

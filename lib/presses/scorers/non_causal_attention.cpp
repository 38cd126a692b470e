#include <cmath>

#include "kernels/rows.h"
#include "presses/core/smoothing.h"
#include "presses/core/statistics.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

constexpr int64_t kRowsAtOnce = 256;

struct NonCausalAttention : Scorer {
  int64_t chunk_size = 256;

  void declare(PressParams& params) override {
    params.add("chunk_size", chunk_size, at_least(1),
               "The number of tokens in a chunk, which all attend to each other.");
  }

  [[nodiscard]] Inputs reads() const override { return {.queries = true, .every_row = true}; }

  // [heads, tokens]: each key's weights from the chunk's queries, averaged over the group. As in
  // kvpress the logits are unscaled, and a short last chunk is padded with keys whose logits are 0.
  [[nodiscard]] Tensor votes(const Tensor& queries, const Tensor& keys) const {
    const auto lacking = static_cast<double>(chunk_size - keys.size(1));
    const Tensor sums = keys.new_zeros({keys.size(0), keys.size(1)});
    for (const Tensor& rows : queries.flatten(1, 2).split(kRowsAtOnce, 1)) {
      const Tensor logits = rows.bmm(keys.mT());
      const Tensor real_share = lacking == 0
                                    ? logits.new_ones({rows.size(0), rows.size(1)})
                                    : logits.logsumexp(-1).sub(std::log(lacking)).sigmoid();
      sums.add_(real_share.unsqueeze(1).bmm(logits.softmax(-1)).squeeze(1));
    }
    return sums.div(queries.size(1)).add(lacking / static_cast<double>(chunk_size));
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const std::vector<Tensor> queries = layer.queries().split(chunk_size, 2);
    std::vector<Tensor> chunks = layer.keys().split(chunk_size, 1);
    for (size_t i = 0; i < chunks.size(); ++i) chunks[i] = votes(queries[i], chunks[i]);
    const Tensor scores = at::cat(chunks, 1).mul(kernels::norms(layer.stored_values()));
    return {z_scores(smooth(scores, 3, Edges::kZeros))};
  }
};

const RegisterPress<NonCausalAttention> kNonCausalAttention{
    {.name = "non_causal_attention",
     .summary = "Keeps the tokens that get the most attention from their own chunk, without a "
                "causal mask.",
     .source = "arXiv 2507.08143"}};

}  // namespace
}  // namespace kvbench::presses

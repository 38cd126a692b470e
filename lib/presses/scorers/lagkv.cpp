#include "presses/core/lag_scores.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct LagKv : Scorer {
  int64_t n_sink = 4;
  int64_t lag_size = 128;
  bool cross_scoring = false;

  void declare(PressParams& params) override {
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
    params.add("lag_size", lag_size, at_least(2), "The number of tokens in a block.");
    params.add(
        "cross_scoring", cross_scoring,
        "Whether the blocks compete for the budget. By default each loses equally many tokens.");
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    require_two_channels(name(), model.head_dim);
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const int64_t blocks = (layer.tokens() - n_sink) / lag_size;
    if (blocks < 2) {
      const Tensor after_sinks = layer.indices().unsqueeze(0).to(at::kDouble).sub(n_sink);
      const Tensor recency = after_sinks.div(layer.tokens() - n_sink);
      return {.values = recency.masked_fill(after_sinks.lt(0), 1),
              .sinks = n_sink,
              .pins_are_scored = true};
    }
    const auto scores_of = [&](const Tensor& vectors) {
      return lag_scores(vectors.narrow(1, n_sink, blocks * lag_size), lag_size);
    };
    Tensor scored = scores_of(layer.stored_keys()).add(scores_of(layer.stored_values())).div(2);
    if (!cross_scoring) scored = rank_descending(scored).neg().add(lag_size - 1).div(lag_size);
    scored = scored.flatten(1);

    const Tensor values = scored.new_ones({layer.heads(), layer.tokens()});
    values.narrow(1, n_sink, scored.size(1)).copy_(scored);
    return {.values = values,
            .sinks = n_sink,
            .recent = layer.tokens() - n_sink - scored.size(1),
            .pins_are_scored = true};
  }
};

const RegisterPress<LagKv> kLagKv{
    {.name = "lagkv",
     .summary = "Keeps, block by block, the tokens that stand out against the next block. Of a "
                "context shorter than two blocks it keeps the sinks and the newest tokens.",
     .source = "arXiv 2504.04704, as in kvpress; lagkv_stream is the authors' own cache",
     .departures = {"A channel that is constant in the next block counts as 0, not NaN.",
                    "Where blocks tie at the cut, the earlier ones keep the extra token."}}};

}  // namespace
}  // namespace kvbench::presses

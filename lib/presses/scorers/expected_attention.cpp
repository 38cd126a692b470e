#include "presses/core/expected_attention.h"

namespace kvbench::presses {
namespace {

struct ExpectedAttention : ExpectedAttentionScorer {
  [[nodiscard]] Inputs reads() const override {
    Inputs inputs = ExpectedAttentionScorer::reads();
    inputs.queries = true;
    return inputs;
  }

  Moments moments(LayerView& layer) const override {
    Tensor queries = layer.raw_queries();
    if (queries.size(2) > n_sink) queries = queries.slice(2, n_sink);
    const Tensor mean = queries.mean(2, /*keepdim=*/true);
    if (!use_covariance) return {mean};
    const Tensor centred = queries.sub(mean);
    return {mean, centred.mT().matmul(centred).div(queries.size(2))};
  }
};

const RegisterPress<ExpectedAttention> kExpectedAttention{
    {.name = "expected_attention",
     .summary = "Keeps what future queries are expected to attend to. This is the scorer alone; "
                "kvpress's leaderboard runs adakv(expected_attention(epsilon=0.01)).",
     .source = "arXiv 2510.00636",
     .departures = {"While decoding, the future positions start at the current one. If no more "
                    "than n_sink queries are buffered, none is left out as a sink's."}}};

}  // namespace
}  // namespace kvbench::presses

#include <cmath>

#include "model/rope.h"
#include "presses/core/registry.h"

namespace kvbench {
namespace {

// Treats future queries as Gaussian. Then E exp(q.k) = exp(mean.k + k' covariance k / 2).
struct ExpectedAttention : Scorer {
  int64_t n_future_positions = 512;
  int64_t n_sink = 4;
  bool use_covariance = true;
  bool use_vnorm = true;
  double epsilon = 0;

  void declare(PressParams& params) override {
    params.add("n_future_positions", n_future_positions, between(1, 1 << 20),
               "Positions ahead, over which RoPE is averaged.");
    params.add("n_sink", n_sink, at_least(0), "Leading tokens that are always kept.");
    params.add("use_covariance", use_covariance, "Whether the spread of the queries counts.");
    params.add("use_vnorm", use_vnorm, "Whether scores are multiplied by the values' norms.");
    params.add("epsilon", epsilon, at_least(0), "Added to the attention before that product.");
  }

  [[nodiscard]] bool reads_queries() const override { return true; }

  // The transpose of the mean RoPE matrix, so that rows times it are turned.
  [[nodiscard]] Tensor mean_rotation(LayerView& layer) const {
    const at::TensorOptions options = layer.keys().options();
    const int64_t width = layer.keys().size(2);
    const Rotation future(layer.place().spec->rope,
                          at::arange(n_future_positions, options).add(layer.next_position()));
    const Tensor identity = at::ones({width}, options).diag().unsqueeze(0);
    return rotate(identity, future.cos.mean(0, true), future.sin.mean(0, true)).squeeze(0);
  }

  Scores score(LayerView& layer) const override {
    require_more_than(layer, n_sink, "n_sink");
    Tensor queries = layer.raw_queries();
    if (queries.size(2) > n_sink) queries = queries.slice(2, n_sink);
    const Tensor keys = layer.keys().slice(1, n_sink).unsqueeze(1);
    const auto width = static_cast<double>(keys.size(3));
    const Tensor turn = mean_rotation(layer);

    const Tensor mean = queries.mean(2, /*keepdim=*/true);
    Tensor logits = keys.matmul(mean.matmul(turn).mT()).squeeze(3).div(std::sqrt(width));
    if (use_covariance) {
      const Tensor centred = queries.sub(mean);
      const Tensor covariance = centred.mT().matmul(centred).div(queries.size(2));
      const Tensor turned = turn.t().matmul(covariance).matmul(turn);
      logits = logits.add(keys.matmul(turned).mul_(keys).sum(-1).div(2 * width));
    }
    Tensor scores = logits.softmax(-1).mean(1);
    if (use_vnorm) scores = scores.add(epsilon).mul(layer.values().slice(1, n_sink).norm(2, -1));
    return {.values = at::cat({scores.new_zeros({layer.heads(), n_sink}), scores}, 1),
            .sinks = n_sink};
  }
};

const RegisterPress<ExpectedAttention> kEntry{
    {.name = "expected_attention",
     .summary = "Keeps what future queries are expected to attend to. This is the scorer alone; "
                "kvpress's leaderboard runs adakv(expected_attention(epsilon=0.01)).",
     .source = "arXiv 2510.00636",
     .departures = {"While decoding, the future starts at the current position, and a buffer of "
                    "no more than n_sink queries is used whole."}}};

}  // namespace
}  // namespace kvbench

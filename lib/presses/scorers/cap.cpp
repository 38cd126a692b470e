#include "presses/core/expected_attention.h"
#include "presses/core/statistics.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Cap : Scorer {
  double tau = 5;
  int64_t n_future_positions = 512;
  int64_t n_sink = 4;
  double epsilon = 1e-6;

  void declare(PressParams& params) override {
    params.add("tau", tau, at_least(0), "How sharply the keys near the mean query are favoured.");
    params.add("n_future_positions", n_future_positions, between(1, 1 << 20),
               "The number of future positions over which RoPE is averaged.");
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
    params.add("epsilon", epsilon, at_least(0),
               "This is added to each weight in the capacity matrix.");
  }

  [[nodiscard]] Inputs reads() const override {
    return {.queries = true, .floor = {n_sink, "n_sink"}};
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    require_enough_tokens(layer);
    Tensor queries = layer.raw_queries();
    if (queries.size(2) > n_sink) queries = queries.slice(2, n_sink);
    const Tensor anchors = queries.mean(2).matmul(mean_rotation(layer, n_future_positions));
    const Tensor keys = layer.keys().slice(1, n_sink);
    const Tensor cosines = unit(anchors, 1e-12).bmm(unit(keys, 1e-12).mT()).clamp(-1, 1);
    const Tensor weights = cosines.sub(cosines.amax(-1, /*keepdim=*/true)).mul(tau).exp();

    const Tensor values = layer.values().slice(1, n_sink).unsqueeze(1);
    const Tensor scores = ridge_leverage(values, weights.add(epsilon), 1).mul(weights).mean(1);
    return {.values = at::cat({scores.new_zeros({layer.heads(), n_sink}), scores}, 1),
            .sinks = n_sink};
  }
};

const RegisterPress<Cap> kCap{
    {.name = "cap",
     .summary = "Keeps the values that add most to the cache's capacity, weighed by how near "
                "their keys are to the mean query.",
     .source = "arXiv 2604.25975",
     .departures = {"The capacity matrix is float64.",
                    "While decoding, the future positions start at the current one. If no more "
                    "than n_sink queries are buffered, none is left out as a sink's."}}};

}  // namespace
}  // namespace kvbench::presses

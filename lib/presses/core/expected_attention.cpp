#include "presses/core/expected_attention.h"

#include <fmt/ranges.h>

#include <cmath>

#include "model/rope.h"
#include "presses/core/attention_weights.h"

namespace kvbench::presses {

Tensor mean_rotation(const LayerView& layer, int64_t positions) {
  const model::RopeSpec& rope = layer.place().spec->rope;
  const model::RopeSpec plain = rope.at_length(layer.next_position() + positions);
  const std::string key = fmt::format("mean rotation {} {} {} {}", layer.next_position(), positions,
                                      plain.amplitude, fmt::join(plain.frequencies, " "));
  return layer.constant(key, [&] {
    const at::TensorOptions options = at::device(layer.device()).dtype(at::kFloat);
    const model::Rotation future(rope, at::arange(positions, options).add(layer.next_position()));
    const Tensor identity = at::ones({layer.stored_keys().size(2)}, options).diag().unsqueeze(0);
    return kernels::rotate(identity, future.cos.mean(0, true), future.sin.mean(0, true)).squeeze(0);
  });
}

void ExpectedAttentionScorer::declare(PressParams& params) {
  params.add("n_future_positions", n_future_positions, between(1, 1 << 20),
             "The number of future positions over which RoPE is averaged.");
  params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
  params.add("use_covariance", use_covariance, "Whether the spread of the queries counts.");
  params.add("use_vnorm", use_vnorm, "Whether scores are multiplied by the values' norms.");
  params.add("epsilon", epsilon, at_least(0),
             "This is added to the attention before it is multiplied by the values' norms.");
}

Scores ExpectedAttentionScorer::score(LayerView& layer, WatchedBudget /*budget*/) const {
  require_enough_tokens(layer);
  const Tensor keys = layer.keys().slice(1, n_sink).unsqueeze(1);
  const auto width = static_cast<double>(keys.size(3));
  const Tensor turn = mean_rotation(layer, n_future_positions);
  const Moments queries = moments(layer);

  Tensor logits = keys.matmul(queries.mean.matmul(turn).mT()).squeeze(3).div(std::sqrt(width));
  if (use_covariance) {
    const Tensor turned = turn.t().matmul(queries.covariance).matmul(turn);
    logits = logits.add(keys.matmul(turned).mul_(keys).sum(-1).div(2 * width));
  }
  Tensor scores = attention_weights(logits, *layer.place().spec, layer.place().first_head).mean(1);
  if (use_vnorm) scores = scores.add(epsilon).mul(layer.values().slice(1, n_sink).norm(2, -1));
  return {.values = at::cat({scores.new_zeros({layer.heads(), n_sink}), scores}, 1),
          .sinks = n_sink};
}

}  // namespace kvbench::presses

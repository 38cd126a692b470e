#pragma once

#include "kernels/tensor.h"
#include "model/manifest.h"

namespace kvbench::presses {

// The sink logits [heads, group] of the query heads that belong to some consecutive heads of a
// cache. They are -infinity if the model has none.
inline Tensor sink_logits_of(const model::LayerSpec& spec, int64_t first_head, int64_t heads,
                             int64_t group, at::Device device) {
  if (spec.sink_logits.empty())
    return at::full({heads, group}, -kInfinity, at::device(device).dtype(at::kFloat));
  return to_tensor(spec.sink_logits, device).view({-1, group}).narrow(0, first_head, heads);
}

// The softmax of scaled logits [heads, G, ..., keys] over the keys. If the layer has sink logits,
// they take their share, and a row sums to less than 1.
inline Tensor attention_weights(const Tensor& logits, const model::LayerSpec& spec,
                                int64_t first_head = 0) {
  if (spec.sink_logits.empty()) return logits.softmax(-1);
  Tensor sinks = sink_logits_of(spec, first_head, logits.size(0), logits.size(1), logits.device());
  while (sinks.dim() < logits.dim()) sinks = sinks.unsqueeze(-1);
  return logits.sub(logits.logsumexp(-1, /*keepdim=*/true).logaddexp(sinks)).exp_();
}

}  // namespace kvbench::presses

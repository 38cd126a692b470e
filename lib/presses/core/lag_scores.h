#pragma once

#include "base/errors.h"
#include "kernels/tensor.h"

namespace kvbench {

// LagKV's measure: how unevenly a token's channels lie within the ranges of the *next* block.
// vectors [heads, (blocks + 1) * lag, head_dim] -> [heads, blocks, lag], summing to 1 in a block.
inline Tensor lag_scores(const Tensor& vectors, int64_t lag) {
  const Tensor blocks = vectors.to(at::kFloat).unflatten(1, {-1, lag});
  const Tensor next = blocks.slice(1, 1);
  const Tensor low = next.amin(2, /*keepdim=*/true);
  const Tensor range = next.amax(2, /*keepdim=*/true).sub(low);
  const Tensor scaled = blocks.slice(1, 0, -1).sub(low).div_(range).masked_fill_(range.eq(0), 0);
  return scaled.std(-1, /*unbiased=*/true).softmax(-1);
}

inline void require_two_channels(std::string_view press, int64_t head_dim) {
  if (head_dim >= 2) return;
  throw InputError("{}: needs heads of at least 2 channels, and they have {}", press, head_dim);
}

}  // namespace kvbench

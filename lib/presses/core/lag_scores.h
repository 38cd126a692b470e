#pragma once

#include "base/errors.h"
#include "kernels/rows.h"

namespace kvbench::presses {

// LagKV's measure: how unevenly a token's channels lie within the ranges of the *next* block.
// vectors [heads, (blocks + 1) * lag, head_dim] -> [heads, blocks, lag], summing to 1 in a block.
inline Tensor lag_scores(const Tensor& vectors, int64_t lag) {
  return kernels::lag_spreads(vectors, lag).softmax(-1);
}

inline void require_two_channels(std::string_view press, int64_t head_dim) {
  if (head_dim >= 2) return;
  throw InputError("{}: needs heads of at least 2 channels, and they have {}", press, head_dim);
}

}  // namespace kvbench::presses

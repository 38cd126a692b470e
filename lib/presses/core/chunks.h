#pragma once

#include "kernels/tensor.h"

// Tokens in aligned chunks, of which the last may be short.
namespace kvbench::presses {

// [..., tokens] -> [..., chunks, length]. The last chunk is padded with `fill`, unless it is the
// only one.
inline Tensor in_chunks(const Tensor& by_token, int64_t length, double fill) {
  const int64_t tokens = by_token.size(-1);
  length = std::min(length, tokens);
  std::vector<int64_t> shape = by_token.sizes().vec();
  shape.back() = (length - tokens % length) % length;
  return at::cat({by_token, by_token.new_full(shape, fill)}, -1).unflatten(-1, {-1, length});
}

// Undoes in_chunks.
inline Tensor join_chunks(const Tensor& chunks, int64_t tokens) {
  return chunks.flatten(-2).narrow(-1, 0, tokens);
}

// [tokens] -> [chunks]
inline Tensor chunk_means(const Tensor& by_token, int64_t length) {
  const Tensor sizes = in_chunks(by_token.new_ones(by_token.sizes()), length, 0).sum(-1);
  return in_chunks(by_token, length, 0).sum(-1).div(sizes);
}

}  // namespace kvbench::presses

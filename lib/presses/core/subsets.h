#pragma once

#include "kernels/tensor.h"

// A subset of each head's entries, as ascending indices [heads, count].
namespace kvbench::presses {

// The indices that bool [heads, tokens] marks. Each head must have `count` flags set.
inline Tensor indices_of(const Tensor& marked, int64_t count) {
  return marked.logical_not().to(at::kByte).argsort(/*stable=*/true, -1, false).slice(-1, 0, count);
}

// The indices, shaped to gather from or scatter to entries [heads, tokens, ...].
inline Tensor spread_over(const Tensor& indices, const Tensor& entries) {
  return entries.dim() == 2 ? indices : indices.unsqueeze(2).expand({-1, -1, entries.size(2)});
}

inline Tensor subset_of(const Tensor& entries, const Tensor& indices) {
  return entries.gather(1, spread_over(indices, entries));
}

// A copy of the entries in which `subset` stands at the indices.
inline Tensor with_subset(const Tensor& entries, const Tensor& indices, const Tensor& subset) {
  return entries.scatter(1, spread_over(indices, entries), subset.to(entries.scalar_type()));
}

}  // namespace kvbench::presses

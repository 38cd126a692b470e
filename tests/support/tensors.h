#pragma once

// The precompiled header of the tests that use tensors.
#include "base/random.h"
#include "kernels/tensor.h"

// libtorch defines macros of these names too.
#undef CHECK
#undef CHECK_EQ
#undef CHECK_NE
#undef CHECK_LT
#undef CHECK_LE
#undef CHECK_GT
#undef CHECK_GE
#include <doctest/doctest.h>

namespace kvbench {

// float32, uniform in [-spread, spread).
inline Tensor random_tensor(Random& random, at::IntArrayRef shape, double spread = 1) {
  Tensor tensor = at::empty(shape);
  for (float& value : std::span(tensor.data_ptr<float>(), tensor.numel())) {
    value = static_cast<float>((2 * random.uniform() - 1) * spread);
  }
  return tensor;
}

// Equal infinities do not differ. A NaN, or another shape, differs infinitely.
inline double largest_difference(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() != expected.sizes()) return kInfinity;
  if (actual.numel() == 0) return 0;
  const Tensor left = actual.to(at::kDouble);
  const Tensor right = expected.to(at::kDouble);
  const Tensor gaps = left.sub(right).abs().masked_fill(left.eq(right), 0);
  return gaps.nan_to_num(kInfinity, kInfinity).max().item<double>();
}

}  // namespace kvbench

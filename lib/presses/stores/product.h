#pragma once

#include "kernels/tensor.h"

namespace kvbench::presses {

// The matrix product of stored tensors, in their type. A CPU computes it in float32, because
// without bfloat16 instructions ATen takes hundreds of times as long in that type.
inline Tensor stored_product(const Tensor& left, const Tensor& right) {
  const at::ScalarType working = left.is_cpu() ? at::kFloat : left.scalar_type();
  return left.to(working).matmul(right.to(working)).to(left.scalar_type());
}

}  // namespace kvbench::presses

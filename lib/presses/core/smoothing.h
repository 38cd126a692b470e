#pragma once

#include <ATen/ops/avg_pool1d.h>

#include "base/errors.h"
#include "kernels/tensor.h"

namespace kvbench::presses {

// How a moving mean treats the places beyond both ends.
enum class Edges : uint8_t { kZeros, kLeftOut };

// The centred mean of `width` neighbours along the last of two or three dimensions.
inline Tensor smooth(const Tensor& scores, int64_t width, Edges edges) {
  return at::avg_pool1d(scores, width, /*stride=*/1, /*padding=*/width / 2, /*ceil_mode=*/false,
                        /*count_include_pad=*/edges == Edges::kZeros);
}

inline void require_odd_kernel(int64_t kernel_size) {
  if (kernel_size % 2 == 0) throw InputError("kernel_size must be odd, got {}", kernel_size);
}

}  // namespace kvbench::presses

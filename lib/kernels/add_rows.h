#pragma once

#include "kernels/tensor.h"

namespace kvbench::kernels {

// target[to[i]] += rows[i], where `to` may repeat. Each device gets the one of ATen's two
// operators that adds in a fixed order there, so that a run repeats exactly.
inline void add_rows(const Tensor& target, const Tensor& to, const Tensor& rows) {
  if (target.is_cpu()) {
    target.index_add_(0, to, rows);
  } else {
    target.index_put_({to}, rows, /*accumulate=*/true);
  }
}

}  // namespace kvbench::kernels

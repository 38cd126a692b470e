#pragma once

#include "kernels/tensor.h"

// The CPU kernels for linear layers and norms. They exist only in a build with Highway.
namespace kvbench::kernels::cpu {

// The weight of a linear layer, packed for GEMMs with any number of rows. A bfloat16 weight stays
// bfloat16 in a float32 model and is converted in registers, which halves memory and traffic.
class PackedWeight {
 public:
  // weight [columns, depth], for inputs of `dtype`. If `gated`, the first half of its columns goes
  // through SiLU and multiplies the second.
  PackedWeight(const Tensor& weight, at::ScalarType dtype, bool gated);

  // input [..., depth] -> [..., columns]. The bias and the residual may be undefined.
  [[nodiscard]] Tensor multiply(const Tensor& input, const Tensor& bias,
                                const Tensor& residual) const;
  // The weight as it was given, in `dtype`.
  [[nodiscard]] Tensor unpacked() const;

 private:
  // Returns the column's panel * the panel width + its index within that panel.
  [[nodiscard]] int64_t place_of(int64_t column) const;

  at::ScalarType dtype_;
  bool gated_;
  int64_t columns_;  // of the output
  int64_t width_;
  Tensor panels_;  // [panel][depth or half of it][width][1 or 2]
};

// Equals at::rms_norm over the last dimension, multiplied by the weight.
Tensor rms_norm(const Tensor& input, const Tensor& weight, double epsilon);

}  // namespace kvbench::kernels::cpu

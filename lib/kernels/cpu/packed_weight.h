#pragma once

#include "kernels/tensor.h"

// What a model computes on a CPU besides attention. These exist only in a build with Highway.
namespace kvbench::kernels::cpu {

// The weight of a linear layer, laid out for products with any number of rows. One that is stored
// as bfloat16 stays so in a float32 model, and is widened in registers: the same numbers for half
// the memory and traffic.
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
  // Where a column of the weight lies: its panel times their width, plus its place there.
  [[nodiscard]] int64_t place_of(int64_t column) const;

  at::ScalarType dtype_;
  bool gated_;
  int64_t columns_;  // of the output
  int64_t width_;
  Tensor panels_;  // [panel][depth or half of it][width][1 or 2]
};

// Over the last dimension, as at::rms_norm followed by a product with the weight.
Tensor rms_norm(const Tensor& input, const Tensor& weight, double epsilon);

}  // namespace kvbench::kernels::cpu

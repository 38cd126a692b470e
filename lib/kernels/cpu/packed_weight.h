#pragma once

#include <span>

#include "kernels/tensor.h"

// The CPU kernels for linear layers, experts and norms. They exist only in a build with Highway.
namespace kvbench::kernels::cpu {

// The weight of a linear layer, packed for GEMMs with any number of rows. A bfloat16 weight stays
// bfloat16 in a float32 model and is converted in registers, which halves memory and traffic.
class PackedWeight {
 public:
  // weight [columns, depth], or a stack of such matrices, for inputs of `dtype`. If `gated`, the
  // first half of its columns goes through SiLU and multiplies the second. See Panels::gate_limit.
  PackedWeight(const Tensor& weight, at::ScalarType dtype, bool gated, float gate_limit = 0);

  // input [..., depth] -> [..., columns]. The bias and the residual may be undefined. With a stack,
  // matrix i takes the next counts[i] rows and row i of the bias, and is not read if it takes none.
  [[nodiscard]] Tensor multiply(const Tensor& input, const Tensor& bias, const Tensor& residual,
                                std::span<const int64_t> counts = {}) const;
  [[nodiscard]] int64_t matrices() const { return panels_.size(0); }
  // The weight as it was given, in `dtype`.
  [[nodiscard]] Tensor unpacked() const;

 private:
  // Returns the column's panel * the panel width + its index within that panel.
  [[nodiscard]] int64_t place_of(int64_t column) const;
  void pack(const Tensor& matrix, const Tensor& panels) const;

  at::ScalarType dtype_;
  bool gated_;
  float gate_limit_;
  int64_t columns_;  // of the output
  int64_t width_;
  Tensor panels_;  // [matrix][panel][depth or half of it][width][1 or 2]
};

// A layer's gated MLPs. Both weights are stacks, and the biases may be undefined.
struct Experts {
  const PackedWeight& gate_up;
  Tensor gate_up_bias;
  const PackedWeight& down;
  Tensor down_bias;
};

// Sends each row of input [rows, width] through the experts in choices (int64 [rows, k]), and sums
// their outputs, weighted by shares (float32 [rows, k]). A row does not depend on the other rows.
Tensor mix_experts(const Experts& experts, const Tensor& input, const Tensor& choices,
                   const Tensor& shares);

// Equals at::rms_norm over the last dimension, multiplied by the weight.
Tensor rms_norm(const Tensor& input, const Tensor& weight, double epsilon);

}  // namespace kvbench::kernels::cpu

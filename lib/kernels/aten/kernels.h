#pragma once

#include "kernels/kernels.h"

namespace kvbench::kernels::aten {

// Every operation of a GPU from ATen's operators alone. Attention takes the fused ones, in memory
// linear in the keys. For the other operations the reference serves as it is.
class AtenKernels : public Kernels {
 public:
  void attend(const Queries& queries, std::span<const AttentionJob> jobs,
              Attention& state) const override;
  [[nodiscard]] bool rounds_attention() const override { return true; }
  // A view has one bit for each slot, as for our own kernel, so that either can read it.
  [[nodiscard]] Tensor make_view(const Tensor& flags, at::Device device) const override;
};

}  // namespace kvbench::kernels::aten

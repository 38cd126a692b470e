#pragma once

#include "kernels/kernels.h"

namespace kvbench::kernels::aten {

// The GPU backend that uses only ATen's operators. Attention uses the fused ones, in memory linear
// in the keys. The other operations are inherited from the reference.
class AtenKernels : public Kernels {
 public:
  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override;
  [[nodiscard]] bool rounds_attention() const override { return true; }
};

}  // namespace kvbench::kernels::aten

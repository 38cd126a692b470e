#pragma once

#include "kernels/kernels.h"

namespace kvbench::kernels::cpu {

class CpuKernels : public Kernels {
 public:
#ifdef KVBENCH_HIGHWAY
  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override;
#endif
  void move_rows(std::span<const RowCopy> copies) const override;
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override;
  [[nodiscard]] Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const override;
};

}  // namespace kvbench::kernels::cpu

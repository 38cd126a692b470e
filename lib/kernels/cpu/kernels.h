#pragma once

#include "kernels/kernels.h"

namespace kvbench::kernels::cpu {

class CpuKernels : public Kernels {
 public:
#ifdef KVBENCH_HIGHWAY
  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override;
  [[nodiscard]] bool attends_to_codes(int64_t head_dim) const override;
  [[nodiscard]] Tensor hadamard(const Tensor& rows, int64_t block) const override;
  [[nodiscard]] Tensor restore(const CodedRows& rows) const override;
#endif
  void move_rows(std::span<const RowCopy> copies) const override;
  [[nodiscard]] Tensor mark_best(const Tensor& scores, int64_t count) const override;
  [[nodiscard]] Tensor draw_tokens(const Tensor& logits, const Tensor& best,
                                   std::span<const Draw> draws) const override;
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override;
  [[nodiscard]] Tensor encode(const Tensor& rows, const Codec& codec) const override;
};

}  // namespace kvbench::kernels::cpu

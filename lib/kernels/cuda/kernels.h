#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/kernels.h"

namespace kvbench::kernels::cuda {

// Our own kernels. This class turns tensors into launches. It needs no CUDA header, so the tests
// run it on a CPU.
class CudaKernels : public Kernels {
 public:
  explicit CudaKernels(Stream (*current_stream)()) : stream_(current_stream) {}

  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override;
  void move_rows(std::span<const RowCopy> copies) const override;
  [[nodiscard]] Tensor draw_tokens(const Tensor& logits, const Tensor& best,
                                   std::span<const Draw> draws) const override;
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override;
  [[nodiscard]] Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor norms(const Tensor& vectors) const override;
  [[nodiscard]] Tensor lag_spreads(const Tensor& vectors, int64_t lag) const override;

 private:
  Stream (*stream_)();
};

}  // namespace kvbench::kernels::cuda

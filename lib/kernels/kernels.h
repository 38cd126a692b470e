#pragma once

#include "kernels/attention.h"
#include "kernels/row_move.h"
#include "kernels/rows.h"

namespace kvbench {

// The kernels of one kind of device, behind the checks of attention.h, rows.h and row_moves.h.
// This class is the reference: plain tensor operations, which each tuned kernel is tested against.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void attend(const Queries& queries, std::span<const AttentionJob> jobs,
                      Attention& state) const;
  [[nodiscard]] virtual Tensor make_view(const Tensor& flags, at::Device device) const;
  // The reference takes the CPU's addresses.
  virtual void move_rows(std::span<const RowMove> moves, at::Device device) const;
  [[nodiscard]] virtual Tensor rotate(const Tensor& vectors, const Tensor& cos,
                                      const Tensor& sin) const;
  [[nodiscard]] virtual Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor norms(const Tensor& vectors) const;
  [[nodiscard]] virtual Tensor lag_spreads(const Tensor& vectors, int64_t lag) const;
};

const Kernels& kernels_of(at::Device device);

}  // namespace kvbench

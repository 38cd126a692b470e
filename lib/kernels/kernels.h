#pragma once

#include "kernels/attention.h"
#include "kernels/row_moves.h"
#include "kernels/rows.h"

namespace kvbench::kernels {

// The kernels of one kind of device, behind the checks of attention.h, rows.h and row_moves.h.
// This class is the reference: plain tensor operations, which each tuned kernel is tested against.
// They run on any device.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void attend(const Queries& queries, std::span<const AttentionJob> jobs,
                      Attention& state) const;
  // Whether attention over bfloat16 keys is only as precise as bfloat16.
  [[nodiscard]] virtual bool rounds_attention() const { return false; }
  [[nodiscard]] virtual Tensor make_view(const Tensor& flags, at::Device device) const;
  virtual void move_rows(std::span<const RowCopy> copies) const;
  [[nodiscard]] virtual Tensor rotate(const Tensor& vectors, const Tensor& cos,
                                      const Tensor& sin) const;
  [[nodiscard]] virtual Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor norms(const Tensor& vectors) const;
  [[nodiscard]] virtual Tensor lag_spreads(const Tensor& vectors, int64_t lag) const;
};

const Kernels& kernels_of(at::Device device);

}  // namespace kvbench::kernels

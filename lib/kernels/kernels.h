#pragma once

#include "kernels/attention.h"
#include "kernels/codecs.h"
#include "kernels/draw.h"
#include "kernels/row_moves.h"
#include "kernels/rows.h"

namespace kvbench::kernels {

// The kernels of one kind of device. Call them through attention.h, rows.h and the like, which
// check the arguments. This base class is the reference that every tuned kernel is tested against.
// It uses plain tensor operations, which run on any device.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void attend(const Queries& queries, std::span<const AttentionCall> calls,
                      Attention& state) const;
  // Whether attention over bfloat16 keys is only as precise as bfloat16.
  [[nodiscard]] virtual bool rounds_attention() const { return false; }
  // Whether attention reads coded rows of that width. If not, it is given them restored.
  [[nodiscard]] virtual bool attends_to_codes(int64_t /*head_dim*/) const { return false; }
  virtual void move_rows(std::span<const RowCopy> copies) const;
  [[nodiscard]] virtual Tensor draw_tokens(const Tensor& logits, const Tensor& best,
                                           std::span<const Draw> draws) const;
  [[nodiscard]] virtual Tensor rotate(const Tensor& vectors, const Tensor& cos,
                                      const Tensor& sin) const;
  [[nodiscard]] virtual Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const;
  [[nodiscard]] virtual Tensor encode(const Tensor& rows, const Codec& codec) const;
  [[nodiscard]] virtual Tensor hadamard(const Tensor& rows, int64_t block) const;
  [[nodiscard]] virtual Tensor restore(const CodedRows& rows) const;
  [[nodiscard]] virtual Tensor mark_best(const Tensor& scores, int64_t count) const;
  [[nodiscard]] virtual Tensor norms(const Tensor& vectors) const;
  [[nodiscard]] virtual Tensor lag_spreads(const Tensor& vectors, int64_t lag) const;
};

const Kernels& kernels_of(at::Device device);

// Merges attention over further keys into `output` and `log_sum_exp`, in place.
void merge_attention(const Tensor& output, const Tensor& log_sum_exp, const Tensor& added_output,
                     const Tensor& added_log_sum_exp);

}  // namespace kvbench::kernels

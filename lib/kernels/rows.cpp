#include "kernels/rows.h"

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"

namespace kvbench {

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to) {
  TORCH_CHECK(from.size() == to.size() && source.is_contiguous() && target.is_contiguous() &&
                  source.dtype() == target.dtype() &&
                  source.sizes().slice(1) == target.sizes().slice(1),
              "cannot copy rows of ", source.sizes(), " into ", target.sizes());
  if (from.empty()) return;
  TORCH_CHECK(std::ranges::max(from) < source.size(0) && std::ranges::max(to) < target.size(0),
              "a row to copy is out of range");
  (source.is_cpu() ? cpu::copy_rows : reference::copy_rows)(source, from, target, to);
}

Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) {
  TORCH_CHECK(cos.sizes() == sin.sizes() && cos.size(0) == vectors.size(0) &&
                  2 * cos.size(1) <= vectors.size(2),
              "cannot rotate ", vectors.sizes(), " by angles ", cos.sizes());
  return (vectors.is_cpu() ? cpu::rotate : reference::rotate)(vectors, cos, sin);
}

Tensor pack_codes(const Tensor& codes, int64_t bits) {
  const Tensor place_values = at::arange(0, 8, bits, codes.options().dtype(at::kFloat)).exp2();
  return codes.unflatten(1, {-1, 8 / bits}).mul(place_values).sum(-1).to(at::kByte);
}

Tensor dequantize(const PackedRows& packed) {
  const int64_t channels = packed.codes.size(1) * 8 / packed.bits;
  TORCH_CHECK(
      packed.range_ids.numel() == packed.codes.size(0) && channels % packed.ranges.size(2) == 0,
      "ranges ", packed.ranges.sizes(), " do not fit codes ", packed.codes.sizes());
  return (packed.codes.is_cpu() ? cpu::dequantize : reference::dequantize)(packed);
}

}  // namespace kvbench

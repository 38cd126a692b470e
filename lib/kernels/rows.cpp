#include "kernels/rows.h"

#include <bit>
#include <cstring>

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

void check(const CodeRanges& ranges, const Tensor& rows, int64_t channels, int32_t least_id) {
  TORCH_CHECK(ranges.ids.is_cpu() && ranges.ids.is_contiguous() &&
                  ranges.ids.numel() == rows.size(0) && ranges.table.device() == rows.device() &&
                  channels % ranges.table.size(2) == 0 && channels * ranges.bits % 8 == 0,
              "ranges ", ranges.table.sizes(), " do not fit rows ", rows.sizes());
  const std::span<const int32_t> ids(ranges.ids.data_ptr<int32_t>(), rows.size(0));
  const int64_t count = ranges.table.size(0);
  TORCH_CHECK(std::ranges::all_of(ids, [&](int32_t id) { return id >= least_id && id < count; }),
              "a row has no range");
}

}  // namespace

Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) {
  TORCH_CHECK(cos.sizes() == sin.sizes() && cos.size(0) == vectors.size(0) &&
                  2 * cos.size(1) <= vectors.size(2) && cos.device() == vectors.device() &&
                  sin.device() == vectors.device(),
              "cannot rotate ", vectors.sizes(), " by angles ", cos.sizes());
  return kernels_of(vectors.device()).rotate(vectors, cos, sin);
}

Tensor quantize(const Tensor& rows, const CodeRanges& ranges) {
  check(ranges, rows, rows.size(1), 0);
  return kernels_of(rows.device()).quantize(rows, ranges);
}

Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) {
  check(ranges, codes, codes.size(1) * 8 / ranges.bits, std::numeric_limits<int32_t>::min());
  return kernels_of(codes.device()).dequantize(codes, ranges);
}

void add_rows(const Tensor& target, const Tensor& to, const Tensor& rows) {
  // Each of these two operators is deterministic on only one kind of device.
  if (target.is_cpu()) {
    target.index_add_(0, to, rows);
  } else {
    target.index_put_({to}, rows, /*accumulate=*/true);
  }
}

std::vector<uint8_t> pack_flags(const Tensor& flags) {
  static_assert(std::endian::native == std::endian::little);
  const Tensor host = flags.cpu().contiguous();
  const bool* const marks = host.data_ptr<bool>();
  const int64_t count = host.numel();
  std::vector<uint8_t> bits((count + 7) / 8);
  for (int64_t byte = 0; byte < count / 8; ++byte) {
    uint64_t eight = 0;
    std::memcpy(&eight, marks + 8 * byte, sizeof eight);
    // The multiplication gathers the lowest bit of all eight bytes in the highest byte.
    bits[byte] = eight * 0x0102040810204080U >> 56U;
  }
  for (int64_t i = count / 8 * 8; i < count; ++i) bits.back() |= (marks[i] ? 1U : 0U) << (i % 8);
  return bits;
}

Tensor mark_best(const Tensor& scores, int64_t count) {
  TORCH_CHECK(count > 0 && scores.size(-1) > 0, "there is nothing to choose");
  return kernels_of(scores.device()).mark_best(scores, std::min(count, scores.size(-1)));
}

Tensor norms(const Tensor& vectors) { return kernels_of(vectors.device()).norms(vectors); }

Tensor lag_spreads(const Tensor& vectors, int64_t lag) {
  TORCH_CHECK(vectors.size(1) >= lag && vectors.size(1) % lag == 0, "blocks must be whole");
  return kernels_of(vectors.device()).lag_spreads(vectors, lag);
}

}  // namespace kvbench::kernels

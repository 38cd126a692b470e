#include <ATen/ops/bucketize.h>

#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

using Format = Codec::Format;

Tensor reciprocal_or_zero(const Tensor& numbers) {
  return numbers.reciprocal().masked_fill(numbers.eq(0), 0);
}

Tensor to_e4m3(const Tensor& numbers) { return numbers.clamp(-448, 448).to(at::kFloat8_e4m3fn); }

Tensor nearest_levels(const Tensor& numbers, const Codec& codec) {
  const auto thresholds = std::span<const float>(codec.thresholds).first((1 << codec.bits) - 1);
  return at::bucketize(numbers, to_tensor(thresholds, numbers.device()), false, /*right=*/true);
}

// blocks [rows, blocks, channels] -> codes of that shape, and scales [rows, blocks, count].
std::pair<Tensor, Tensor> codes_and_scales(const Tensor& blocks, const Codec& codec) {
  const auto largest = [&] { return blocks.abs().amax(2, /*keepdim=*/true); };
  switch (codec.format) {
    case Format::kFp8:
      return {to_e4m3(blocks).view(at::kByte), blocks.narrow(2, 0, 0).to(at::kByte)};
    case Format::kQ8: {
      const Tensor scale = largest().div(127);
      const Tensor steps = blocks.mul(reciprocal_or_zero(scale)).nan_to_num().clamp(-127, 127);
      const Tensor rounded = steps.trunc().add(steps.frac().mul(2).trunc());
      return {rounded.to(at::kChar).view(at::kByte), scale.to(at::kHalf)};
    }
    case Format::kQ4: {
      const Tensor scale = blocks.gather(2, blocks.abs().argmax(2, /*keepdim=*/true)).div(-8);
      return {blocks.mul(reciprocal_or_zero(scale)).add(8.5).nan_to_num().clamp(0, 15).floor(),
              scale.to(at::kHalf)};
    }
    case Format::kNvfp4: {
      const Tensor scale = to_e4m3(largest().mul(1.0F / 6));
      return {nearest_levels(blocks.mul(reciprocal_or_zero(scale.to(at::kFloat))), codec), scale};
    }
    case Format::kLevels: {
      const Tensor norm = blocks.to(at::kDouble).norm(2, 2, /*keepdim=*/true).to(at::kFloat);
      return {nearest_levels(blocks.div(norm.add(1e-8)), codec), norm.to(at::kHalf)};
    }
    case Format::kRange:
      break;
  }
  const int64_t top = (int64_t{1} << codec.bits) - 1;
  const Tensor low = blocks.amin(2, /*keepdim=*/true);
  const Tensor step = blocks.amax(2, /*keepdim=*/true).sub(low).div(top).clamp_min(1e-8);
  return {blocks.sub(low).div(step).add(0.5).nan_to_num().floor().clamp(0, top),
          at::cat({low, step}, 2).to(at::kHalf)};
}

// Reads each row of uint8 numbers of `from` bits as one string of bits, and cuts that into `count`
// numbers of `to` bits.
Tensor recut(const Tensor& numbers, int64_t from, int64_t to, int64_t count) {
  if (from == to) return numbers;
  const int64_t unit = std::gcd(from, to);
  const auto shifts = [&](int64_t bits) { return at::arange(0, bits, unit, numbers.options()); };
  const Tensor units =
      numbers.unsqueeze(2).bitwise_right_shift(shifts(from)).bitwise_and((1 << unit) - 1);
  const Tensor padded = at::cat({units.flatten(1), numbers.new_zeros({numbers.size(0), 7})}, 1);
  return padded.narrow(1, 0, count * to / unit)
      .unflatten(1, {count, to / unit})
      .bitwise_left_shift(shifts(to))
      .sum(2, /*keepdim=*/false, at::kByte);
}

// uint8 [rows, row_bytes] -> float32 [rows, blocks, channels]
Tensor decode_blocks(const Tensor& rows, const Codec& codec) {
  const Tensor codes = recut(rows.narrow(1, 0, codec.code_bytes()), 8, codec.bits, codec.width)
                           .unflatten(1, {-1, codec.block});
  const auto scales = [&](at::ScalarType type) {
    const Tensor bytes = rows.slice(1, codec.code_bytes()).clone(at::MemoryFormat::Contiguous);
    return bytes.view(type).to(at::kFloat).unflatten(1, {codes.size(1), -1});
  };
  const auto levels = [&] {
    return to_tensor(std::span<const float>(codec.levels), rows.device()).take(codes.to(at::kLong));
  };
  switch (codec.format) {
    case Format::kFp8:
      return codes.view(at::kFloat8_e4m3fn).to(at::kFloat);
    case Format::kQ8:
      return codes.view(at::kChar).to(at::kFloat).mul(scales(at::kHalf));
    case Format::kQ4:
      return codes.to(at::kFloat).sub(8).mul(scales(at::kHalf));
    case Format::kNvfp4:
      return levels().mul(scales(at::kFloat8_e4m3fn));
    case Format::kLevels: {
      const Tensor direction = levels();
      return direction.mul(scales(at::kHalf).div(direction.norm(2, 2, /*keepdim=*/true)));
    }
    case Format::kRange:
      break;
  }
  const Tensor range = scales(at::kHalf);
  return codes.to(at::kFloat).mul(range.narrow(2, 1, 1)).add(range.narrow(2, 0, 1));
}

}  // namespace

Tensor Kernels::encode(const Tensor& rows, const Codec& codec) const {
  const auto [codes, scales] = codes_and_scales(rows.unflatten(1, {-1, codec.block}), codec);
  return at::cat({recut(codes.to(at::kByte).flatten(1), codec.bits, 8, codec.code_bytes()),
                  scales.flatten(1).view(at::kByte)},
                 1);
}

Tensor Kernels::hadamard(const Tensor& rows, int64_t block) const {
  if (block == 1) return rows;
  Tensor turned = rows;
  for (int64_t distance = 1; distance < block; distance *= 2) {
    const std::vector<Tensor> pairs = turned.unflatten(1, {-1, 2, distance}).unbind(2);
    turned = at::stack({pairs[0].add(pairs[1]), pairs[0].sub(pairs[1])}, 2).flatten(1);
  }
  return turned.mul(1 / std::sqrt(static_cast<float>(block)));
}

Tensor Kernels::restore(const CodedRows& rows) const {
  const Codec* codec = std::get_if<Codec>(&rows.format);
  const Tensor decoded = codec != nullptr
                             ? decode_blocks(rows.codes, *codec).flatten(1)
                             : kernels::dequantize(rows.codes, std::get<CodeRanges>(rows.format));
  Tensor restored = Kernels::hadamard(decoded, rows.rotation).to(rows.exact.scalar_type());
  std::vector<int64_t> from;
  std::vector<int64_t> to;
  for (const auto& [slot, row] : rows.exact_slots) {
    from.push_back(row);
    to.push_back(slot);
  }
  copy_rows(rows.exact, from, restored, to);
  return restored;
}

}  // namespace kvbench::kernels

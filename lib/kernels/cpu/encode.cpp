// Codes rows in one loop, where the reference would launch dozens of operators at every step.
#include <ATen/Parallel.h>

#include <cmath>
#include <cstring>

#include "kernels/cpu/kernels.h"

namespace kvbench::kernels::cpu {
namespace {

float inverse_or_zero(float number) { return number == 0 ? 0 : 1 / number; }

// NaN becomes `low`, so the result can always be cast to an integer.
float clamped(float number, float low, float high) {
  return number > low ? std::min(number, high) : low;
}

c10::Float8_e4m3fn e4m3_of(float number) { return std::clamp(number, -448.0F, 448.0F); }

// Writes one row, whose bytes must be zeros.
class RowEncoder {
 public:
  RowEncoder(const Codec& codec, uint8_t* row)
      : codec_(codec), codes_(row), scales_(row + codec.code_bytes()) {}

  void add_block(std::span<const float> block) {
    switch (codec_.format) {
      case Codec::Format::kFp8:
        add_code(e4m3_of(block[0]).x);
        break;
      case Codec::Format::kQ8: {
        const float scale = std::abs(largest(block)) / 127;
        add_scale(at::Half(scale));
        const float inverse = inverse_or_zero(scale);
        for (const float x : block) {
          // In double the sum is exact, so truncating it rounds halves away from zero.
          const double steps = clamped(x * inverse, -127, 127);
          add_code(static_cast<uint8_t>(static_cast<int>(steps + std::copysign(0.5, steps))));
        }
        break;
      }
      case Codec::Format::kQ4: {
        const float scale = largest(block) / -8;
        add_scale(at::Half(scale));
        const float inverse = inverse_or_zero(scale);
        for (const float x : block) add_code(static_cast<int>(clamped(x * inverse + 8.5F, 0, 15)));
        break;
      }
      case Codec::Format::kNvfp4: {
        const c10::Float8_e4m3fn scale = e4m3_of(std::abs(largest(block)) * (1.0F / 6));
        add_scale(scale);
        const float inverse = inverse_or_zero(scale);
        for (const float x : block) add_nearest_level(x * inverse);
        break;
      }
      case Codec::Format::kLevels: {
        double squares = 0;
        for (const double x : block) squares += x * x;
        const auto norm = static_cast<float>(std::sqrt(squares));
        add_scale(at::Half(norm));
        for (const float x : block) add_nearest_level(x / (norm + 1e-8F));
        break;
      }
      case Codec::Format::kRange: {
        const auto [low, high] = std::ranges::minmax(block);
        const auto top = static_cast<float>((1 << codec_.bits) - 1);
        const float step = std::max((high - low) / top, 1e-8F);
        add_scale(at::Half(low));
        add_scale(at::Half(step));
        for (const float x : block) {
          add_code(static_cast<int>(clamped((x - low) / step + 0.5F, 0, top)));
        }
        break;
      }
    }
  }

 private:
  // The first number of the largest magnitude, with its sign.
  static float largest(std::span<const float> block) {
    return std::ranges::max(block, {}, [](float x) { return std::abs(x); });
  }

  void add_code(int code) {
    const int shifted = code << (bit_ % 8);
    codes_[bit_ / 8] |= shifted & 0xFF;
    if (shifted > 0xFF) codes_[bit_ / 8 + 1] |= shifted >> 8;
    bit_ += codec_.bits;
  }

  void add_nearest_level(float number) {
    int code = 0;
    for (const float threshold : codec_.thresholds) code += threshold <= number ? 1 : 0;
    add_code(std::min(code, (1 << codec_.bits) - 1));
  }

  void add_scale(auto scale) {
    std::memcpy(scales_, &scale, sizeof scale);
    scales_ += sizeof scale;
  }

  const Codec& codec_;
  uint8_t* codes_;
  uint8_t* scales_;
  uint64_t bit_ = 0;
};

}  // namespace

Tensor CpuKernels::encode(const Tensor& rows, const Codec& codec) const {
  constexpr int64_t kGrainRows = 128;
  const Tensor numbers = rows.contiguous();
  Tensor codes = at::zeros({rows.size(0), codec.row_bytes()}, at::kByte);
  const float* const in = numbers.data_ptr<float>();
  uint8_t* const out = codes.data_ptr<uint8_t>();
  at::parallel_for(0, rows.size(0), kGrainRows, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      RowEncoder encoder(codec, out + row * codec.row_bytes());
      for (int64_t c = 0; c < codec.width; c += codec.block) {
        encoder.add_block({in + row * codec.width + c, static_cast<size_t>(codec.block)});
      }
    }
  });
  return codes;
}

}  // namespace kvbench::kernels::cpu

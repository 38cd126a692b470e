#include "kernels/codecs.h"

#include <bit>
#include <cmath>

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

constexpr std::array kE2m1{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
// These are vLLM's levels, which differ slightly from the exact Lloyd-Max levels.
constexpr std::array kThreeBitLevels{0.244984F, 0.755646F, 1.343180F, 2.150350F};
constexpr std::array kFourBitLevels{0.128428F, 0.388138F, 0.656880F, 0.942448F,
                                    1.256258F, 1.617882F, 2.068447F, 2.730922F};

// Gives the codec these magnitudes with both signs. A tie goes to the upper level.
void set_levels(Codec& codec, std::span<const float> magnitudes, float divisor) {
  const size_t half = magnitudes.size();
  for (size_t i = 0; i < half; ++i) {
    codec.levels[half + i] = magnitudes[i] / divisor;
    codec.levels[half - 1 - i] = -codec.levels[half + i];
  }
  codec.thresholds.fill(std::numeric_limits<float>::max());
  for (size_t i = 0; i + 1 < 2 * half; ++i) {
    codec.thresholds[i] = (codec.levels[i] + codec.levels[i + 1]) / 2;
  }
}

// E2M1 sends a tie to the even magnitude. Below zero that is the level of odd index, and above zero
// the level of even index.
void send_ties_to_even(Codec& codec) {
  for (const size_t lower : {1, 3, 5, 8, 10, 12, 14}) {
    codec.thresholds[lower] = std::nextafter(codec.thresholds[lower], kE2m1.back());
  }
}

}  // namespace

Codec::Codec(Format format, int64_t width, int64_t chosen_bits) : format(format), width(width) {
  const auto lay_out = [this](int64_t code, int64_t channels, int64_t scales) {
    std::tie(bits, block, scale_bytes) = std::tuple(code, channels, scales);
  };
  switch (format) {
    case Format::kFp8:
      lay_out(8, 1, 0);
      break;
    case Format::kQ8:
      lay_out(8, 32, 2);
      break;
    case Format::kQ4:
      lay_out(4, 32, 2);
      break;
    case Format::kNvfp4:
      lay_out(4, 16, 1);
      set_levels(*this, kE2m1, 1);
      send_ties_to_even(*this);
      break;
    case Format::kLevels:
      lay_out(chosen_bits, width, 2);
      set_levels(*this, bits == 3 ? std::span<const float>(kThreeBitLevels) : kFourBitLevels,
                 std::sqrt(static_cast<float>(width)));
      break;
    case Format::kRange:
      lay_out(chosen_bits, width, 4);
      break;
  }
}

Tensor encode(const Tensor& rows, const Codec& codec) {
  TORCH_CHECK(rows.size(1) == codec.width && codec.width % codec.block == 0, "blocks of ",
              codec.block, " cannot code rows ", rows.sizes());
  return kernels_of(rows.device()).encode(rows, codec);
}

Tensor hadamard(const Tensor& rows, int64_t block) {
  TORCH_CHECK(std::has_single_bit(static_cast<uint64_t>(block)) && rows.size(1) % block == 0,
              "blocks of ", block, " cannot rotate rows ", rows.sizes());
  return kernels_of(rows.device()).hadamard(rows, block);
}

Tensor restore(const CodedRows& rows) { return kernels_of(rows.codes.device()).restore(rows); }

}  // namespace kvbench::kernels

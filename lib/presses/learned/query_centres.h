#pragma once

#include <array>

#include "presses/core/layer_view.h"

// TriAttention reads the two channels that RoPE turns together as one complex number.
namespace kvbench::presses {

// The real and the imaginary parts [..., head_dim / 2] of vectors [..., head_dim]. The channels
// that RoPE leaves alone come last, and are paired in the same way.
inline std::array<Tensor, 2> complex_parts(const Tensor& vectors, const model::RopeSpec& rope) {
  const int64_t turned = std::ssize(rope.frequencies);
  const int64_t others = vectors.size(-1) / 2 - turned;
  const auto part = [&](int64_t half) {
    return at::cat({vectors.narrow(-1, half * turned, turned),
                    vectors.narrow(-1, 2 * turned + half * others, others)},
                   -1);
  };
  return {part(0), part(1)};
}

// The names of the three statistics in an artefact, where each is [layers, query heads,
// head_dim/2].
constexpr std::array kCentreNames{"q_mean_real", "q_mean_imag", "q_abs_mean"};

// float32 [3, query heads, head_dim / 2]: those statistics of the layer's queries before RoPE.
inline Tensor query_centres(const LayerView& layer) {
  const auto [real, imaginary] = complex_parts(layer.raw_queries(), layer.place().spec->rope);
  return at::stack({real.mean(2), imaginary.mean(2), real.hypot(imaginary).mean(2)}).flatten(1, 2);
}

}  // namespace kvbench::presses

#pragma once

#include <deque>
#include <utility>

#include "kernels/rows.h"
#include "model/manifest.h"

namespace kvbench::model {

// RoPE's cos and sin [positions, pairs] at some positions, multiplied by its amplitude.
struct Rotation {
  // Angles are float32, as in transformers. `lengths` gives the sequence length that picks
  // LongRoPE's frequencies for each position. By default it is the last position + 1.
  Rotation(const RopeSpec& rope, const Tensor& positions, const Tensor& lengths = {}) {
    Tensor frequencies = to_tensor(rope.frequencies, positions.device());
    if (rope.switches() && positions.numel() > 0) {
      const Tensor ends = lengths.defined() ? lengths : positions.max().add(1);
      frequencies = to_tensor(rope.long_frequencies, positions.device())
                        .where(ends.gt(rope.switch_length).view({-1, 1}), frequencies);
    }
    const Tensor angles = positions.to(at::kFloat).unsqueeze(1).mul(frequencies);
    cos = angles.cos().mul_(rope.amplitude);
    sin = angles.sin().mul_(rope.amplitude);
  }

  // vectors [positions, heads, head_dim]
  [[nodiscard]] Tensor apply(const Tensor& vectors) const {
    return kernels::rotate(vectors, cos, sin);
  }
  [[nodiscard]] Tensor undo(const Tensor& vectors) const {
    const Tensor squared_amplitude = cos.square().add(sin.square());
    return kernels::rotate(vectors, cos.div(squared_amplitude), sin.div(squared_amplitude).neg());
  }

  Tensor cos;
  Tensor sin;
};

// The rotations of one pass. Layers with the same RoPE share one.
class LayerRotations {
 public:
  explicit LayerRotations(Tensor positions, Tensor lengths = {})
      : positions_(std::move(positions)), lengths_(std::move(lengths)) {}

  const Rotation& of(const RopeSpec& rope) {
    for (const auto& [known, rotation] : known_) {
      if (*known == rope) return rotation;
    }
    return known_.emplace_back(&rope, Rotation(rope, positions_, lengths_)).second;
  }

 private:
  Tensor positions_;
  Tensor lengths_;
  std::deque<std::pair<const RopeSpec*, Rotation>> known_;
};

}  // namespace kvbench::model

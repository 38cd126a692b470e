#pragma once

#include "model/rope.h"
#include "presses/core/press.h"

namespace kvbench::presses {

// An edit that turns each key to the position that `targets(entries, kept)` gives for it.
template <typename Targets>
Edit move_keys(const LayerView& layer, Targets targets) {
  model::RopeSpec rope = layer.place().spec->rope.at_length(layer.next_position());
  rope.amplitude = 1;  // The keys have been scaled by it already.
  return [rope, targets](Entries& entries, const Tensor& kept) {
    const Tensor positions = targets(entries, kept).to(at::kInt);
    const model::Rotation turn(rope, positions.sub(entries.positions).flatten());
    entries.keys = turn.apply(entries.keys.flatten(0, 1).unsqueeze(1)).view_as(entries.keys);
    entries.positions = positions;
    entries.read_only_store = {};
  };
}

// Closes the gaps between the kept keys. kvpress moves them to 0, 1, ... and lets the question
// follow. RoPE sees only distances, so moving them up to the question gives the same attention,
// and the question keeps its place in every layer and cell.
inline Edit close_gaps(const LayerView& layer) {
  return move_keys(layer, [end = layer.next_position()](const Entries&, const Tensor& kept) {
    return kept.cumsum(1).sub(kept.sum(1, /*keepdim=*/true)).add(end - 1);
  });
}

}  // namespace kvbench::presses

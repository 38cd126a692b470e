#pragma once

#include "model/manifest.h"
#include "presses/core/replay.h"

namespace kvbench::presses {

// Each replayed query's softmax covers these keys of the context, and the replay's own keys up to
// that query.
struct ReplaySoftmax {
  const model::LayerSpec& spec;
  Tensor keys;       // float32 [heads, count, head_dim]
  Tensor positions;  // int32 [count]
  double scale = 1;
  int64_t window = 0;    // if above 0, a row sees only that many positions
  Tensor row_factors{};  // [rows], to multiply its weights by
};

enum class OverRows : uint8_t { kMax, kMean };

// The weights of those context keys, reduced over the rows: [heads, G, count]. Rows are taken a few
// at a time, so memory is linear in the keys.
Tensor replay_columns(const Replayed& replayed, const ReplaySoftmax& softmax, OverRows over);

}  // namespace kvbench::presses

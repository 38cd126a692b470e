#pragma once

#include "presses/core/layer_view.h"

namespace kvbench::presses {

// KVzip's scores. The model is asked to repeat each chunk of the context, and a token's score is
// the largest attention weight that it gets meanwhile. The softmax covers only the sinks, the
// token's chunk and the repetition.
struct Reconstruction {
  int64_t n_sink = 4;
  int64_t chunk_size = 2048;
  // KVzip+ multiplies each weight by the size of the value's output relative to the hidden state.
  bool normalized = false;

  // float32 [heads, tokens]. The tokens that the chat template puts first are not repeated, and
  // score 0.
  [[nodiscard]] Tensor scores(LayerView& layer) const;
};

// The number of tokens that the chat template puts before the context.
int64_t template_tokens(const LayerView& layer);

}  // namespace kvbench::presses

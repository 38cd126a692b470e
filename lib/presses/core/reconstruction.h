#pragma once

#include "presses/core/layer_view.h"

namespace kvbench::presses {

// KVzip's scores: the model is asked to repeat each chunk of the context, and a token scores the
// largest weight that it gets meanwhile, in a softmax over the sinks, its chunk and the repetition.
struct Reconstruction {
  int64_t n_sink = 4;
  int64_t chunk_size = 2048;
  bool normalized = false;  // KVzip+: by what the value adds to the hidden state, relative to it

  // float32 [heads, tokens]. The chat template's head is not repeated, and scores 0.
  [[nodiscard]] Tensor scores(LayerView& layer) const;
};

// The tokens of that head.
int64_t template_tokens(const LayerView& layer);

}  // namespace kvbench::presses

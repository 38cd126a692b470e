#pragma once

#include "base/tokens.h"
#include "kernels/tensor.h"

namespace kvbench::presses {

// What one layer makes of tokens that follow the whole context. Their entries are never cached.
struct Replayed {
  Tensor queries;    // float32 [rows, query heads, head_dim], after RoPE
  Tensor keys;       // [heads, rows, head_dim], after RoPE
  Tensor positions;  // int32 [rows]
  Tensor hidden;     // [rows, hidden_size]: the layer's normed input
};

// Runs more tokens over the full cache, in step with the prefill. The same tokens are run once for
// all presses and budgets. A press that uses it must span layers, which keeps the full cache alive.
class Replay {
 public:
  virtual ~Replay() = default;

  // What the tokens give in the layer that is on view.
  virtual const Replayed& run(const Tokens& tokens) = 0;
};

}  // namespace kvbench::presses

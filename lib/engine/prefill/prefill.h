#pragma once

#include <functional>
#include <memory>
#include <span>

#include "cache/ragged_cache.h"
#include "model/model.h"
#include "presses/core/layer_view.h"

namespace kvbench::engine {

struct PrefillOptions {
  int64_t chunk = 512;
  uint64_t seed = 0;
  int64_t context_tokens = 0;   // of which `tokens` may be only the start
  int64_t question_tokens = 0;  // see LayerPlace
  bool wants_output = false;
};

// The view dies with the call; the cache lives as long as someone holds it.
using LayerVisitor =
    std::function<void(presses::LayerView&, std::shared_ptr<const cache::RaggedCache>)>;

// Runs the tokens through the model one layer at a time, and shows each layer to `visit`.
// Returns the last token's output [1, hidden_size] if it is wanted.
Tensor prefill(const model::Model& model, std::span<const Token> tokens,
               const PrefillOptions& options, const LayerVisitor& visit);

}  // namespace kvbench::engine

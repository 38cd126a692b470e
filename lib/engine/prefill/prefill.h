#pragma once

#include <functional>
#include <memory>
#include <span>

#include "cache/ragged_cache.h"
#include "model/recurrent.h"
#include "presses/core/parts.h"

namespace kvbench::engine {

struct PrefillOptions {
  int64_t chunk = 512;  // the most tokens in one forward call
  uint64_t seed = 0;
  int64_t question_tokens = 0;  // how many of the context's last tokens are the question
  // If tokens will be appended before any is generated, the last layer's output is not needed.
  bool wants_output = true;
  decltype(presses::Parts::prefill_store) store{};
  bool first_layer_only = false;  // It stops once the visitor has seen the first layer.
};

// The view lives only for the call. The cache lives as long as someone holds it.
using LayerVisitor =
    std::function<void(presses::LayerView&, std::shared_ptr<const cache::RaggedCache>)>;

// What a prefill leaves besides its cache.
struct Prefilled {
  Tensor output;  // [1, hidden_size], of the last token, if that is wanted
  model::RecurrentState recurrent;
};

// Runs the first `count` tokens of a context through the model, and shows each layer to `visit`
// while its queries are at hand.
Prefilled prefill_layers(const model::Model& model, std::span<const Token> context, int64_t count,
                         const PrefillOptions& options, const LayerVisitor& visit);

}  // namespace kvbench::engine

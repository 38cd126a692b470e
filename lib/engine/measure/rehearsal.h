#pragma once

#include "engine/memory/sequence_cache.h"
#include "presses/core/parts.h"

namespace kvbench::engine {

// Takes one layer's memory through the passes that a request may bring, without the model. Rows of
// the context stand in for the tokens, and every answer has its greatest length.
class Rehearsal {
 public:
  Rehearsal(const model::Model& model, const presses::LayerView& context, const Request& request,
            presses::ChunkedPrefill chunks, bool has_store)
      : model_(model),
        context_(context),
        request_(request),
        chunks_(chunks),
        has_store_(has_store) {}

  // What the layer holds once the context is compressed, or the most at any moment after the
  // prefill.
  [[nodiscard]] int64_t bytes(const PressedLayer& layer, bool at_any_moment) const;

 private:
  void pass(SequenceCache& cache, int64_t tokens, bool generated = false) const;
  // Returns the number of steps after which the cache was fullest.
  int64_t answer(SequenceCache& cache, int64_t tokens) const;
  // The most bytes over all turns. `steps` says how long a kept answer is, from answer()'s result.
  [[nodiscard]] int64_t dialogue(SequenceCache cache, int64_t (*steps)(int64_t fullest)) const;

  const model::Model& model_;
  const presses::LayerView& context_;
  const Request& request_;
  presses::ChunkedPrefill chunks_;
  bool has_store_;
};

}  // namespace kvbench::engine

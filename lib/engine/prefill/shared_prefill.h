#pragma once

#include <span>

#include "engine/sequence.h"

namespace kvbench::engine {

// Sequence::prefill for many cells at the cost of one. The context is prefilled once, and each
// cell's sequence is a view of the full cache.
class SharedPrefill {
 public:
  // Lets each compression decide. The model and the context must outlive all sequences.
  SharedPrefill(const model::Model& model, std::span<const Token> context,
                const PrefillOptions& options, std::span<Compression* const> compressions);

  // A sequence under one of those compressions, to which at most `planned_tokens` will be added.
  [[nodiscard]] Sequence start(const Compression& compression, int64_t planned_tokens) const;

 private:
  const model::Model& model_;
  int64_t context_tokens_;
  int64_t chunk_;
  FullLayers full_;
  Prefilled prefilled_;
};

}  // namespace kvbench::engine

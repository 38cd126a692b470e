#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/sequence_cache.h"
#include "model/model.h"

namespace kvbench {

// Every pass of a sequence, by layer.
using Trace = std::vector<std::vector<Pass>>;

// One sequence's part of a batch.
struct BatchInput {
  SequenceCache* cache = nullptr;
  std::span<const Token> tokens;
  bool generated = false;
  std::string* error = nullptr;  // set if the sequence's policy fails; the others go on
  Trace* trace = nullptr;        // if given, gains this pass
};

// Runs all inputs through the model together, so that each weight is read once.
// Returns the output of each input's last token: [inputs, hidden_size].
Tensor forward(const Model& model, std::span<const BatchInput> inputs, int64_t chunk);

}  // namespace kvbench

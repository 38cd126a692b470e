#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/job.h"
#include "kernels/tensor.h"

namespace kvbench::engine {

// How the next token of one sequence is picked.
struct PickRule {
  std::optional<Token> forced{};
  std::span<const Token> barred{};
  Sampling sampling{};  // Temperature applies first, then top_k, then top_p, as in transformers.
  double uniform = 0;   // the random number of a draw
};

struct Pick {
  bool is_finite = false;  // Unless the largest logit is finite, the rest means nothing.
  Token best = 0;          // the likeliest that is not barred
  Token token = 0;
  double log_probability = 0;  // only of a forced token
};

// Picks a token from each row of logits [rules, vocabulary], and waits for the device only once.
std::vector<Pick> pick_tokens(const Tensor& logits, std::span<const PickRule> rules);

TopLogits top_logits(const Tensor& logits);

}  // namespace kvbench::engine

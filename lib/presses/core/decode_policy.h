#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/tokens.h"
#include "cache/ragged_cache.h"

namespace kvbench::presses {

using Metrics = std::map<std::string, double>;

// The new tokens of one sequence, on their way through one layer.
struct Pass {
  std::span<const Token> tokens;
  cache::NewEntries entries;
  bool generated = false;  // the model's own token, or one forced in its place
  Tensor queries;          // float32 [tokens, query heads, head_dim], after RoPE
  Tensor raw_queries;      // before RoPE
  Tensor hidden{};         // [tokens, hidden_size]: the layer's normed input

  // Known once attention has run.
  Tensor log_sum_exp{};  // [tokens, query heads]
  Tensor weights{};      // [slots, group], summed over the tokens; see Needs::weights

  [[nodiscard]] int64_t last_position() const { return entries.first_position + entries.count - 1; }
};

// Evicts as tokens arrive. Each layer of each answer has its own, so no state outlives a question.
// What it keeps for each entry belongs in RaggedCache::state.
class DecodePolicy {
 public:
  struct Needs {
    bool weights = false;
    bool single_tokens = false;  // the question too arrives token by token
    // Entries stand at their rank by position, not at their position. The engine then stores keys
    // without RoPE.
    bool renumbering = false;
  };

  virtual ~DecodePolicy() = default;

  [[nodiscard]] virtual Needs needs() const { return {}; }
  // `cache` holds the compressed context, and at most `planned_tokens` will follow.
  virtual void start(cache::RaggedCache& /*cache*/, int64_t /*planned_tokens*/) {}
  // Before attention.
  virtual void admit(cache::RaggedCache& cache, const Pass& pass) { cache.append(pass.entries); }
  // After attention.
  virtual void update(cache::RaggedCache& cache, const Pass& pass) = 0;

  // Held besides the cache.
  [[nodiscard]] virtual int64_t bytes() const { return 0; }
  [[nodiscard]] virtual Metrics metrics() const { return {}; }
  [[nodiscard]] virtual std::vector<std::string> warnings() const { return {}; }
};

}  // namespace kvbench::presses

#pragma once

#include <map>
#include <memory>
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
  bool generated = false;  // It is the model's own token, or one that was forced in its place.
  Tensor queries;          // float32 [tokens, query heads, head_dim], after RoPE
  Tensor raw_queries;      // the same before RoPE
  Tensor raw_keys{};       // like entries.keys, but before RoPE
  Tensor hidden{};         // [tokens, hidden_size]: the layer's normed input

  // These are known once attention has run.
  Tensor log_sum_exp{};  // [tokens, query heads]
  Tensor weights{};      // [slots, group], summed over the tokens, if the policy needs them

  [[nodiscard]] int64_t last_position() const { return entries.first_position + entries.count - 1; }
};

// Evicts as tokens arrive. Each layer of each sequence has a policy of its own. What it remembers
// of each entry belongs in RaggedCache::state, which follows the entry when others are evicted.
class DecodePolicy {
 public:
  struct Needs {
    bool weights = false;        // It reads Pass::weights.
    bool single_tokens = false;  // Even a question must arrive one token at a time.
  };

  virtual ~DecodePolicy() = default;

  [[nodiscard]] virtual std::unique_ptr<DecodePolicy> clone() const = 0;
  [[nodiscard]] virtual Needs needs() const { return {}; }
  // `cache` holds the compressed context, and at most `planned_tokens` will follow.
  virtual void start(cache::RaggedCache& /*cache*/, int64_t /*planned_tokens*/) {}
  // Stores the pass's entries, before attention.
  virtual void admit(cache::RaggedCache& cache, const Pass& pass) { cache.append(pass.entries); }
  // Evicts, after attention.
  virtual void update(cache::RaggedCache& cache, const Pass& pass) = 0;
  // Lets the layers evict together, once a pass has been through all of them. A policy may vote
  // with a tensor, such as its scores. Each one that did then gets the mean of all votes.
  [[nodiscard]] virtual Tensor vote(const cache::RaggedCache& /*cache*/) const { return {}; }
  virtual void follow_vote(cache::RaggedCache& /*cache*/, const Tensor& /*mean*/) {}
  // Evicts down to the budget at once. `recompress` calls this between the turns of a dialogue.
  virtual void cut(cache::RaggedCache& /*cache*/) {}

  // The bytes that the policy holds outside the cache.
  [[nodiscard]] virtual int64_t bytes() const { return 0; }
  [[nodiscard]] virtual Metrics metrics() const { return {}; }
  [[nodiscard]] virtual std::vector<std::string> warnings() const { return {}; }
};

// The base of a policy whose clone is a plain copy. It must not write to tensors that it holds.
template <typename Policy>
class CopiedPolicy : public DecodePolicy {
 public:
  [[nodiscard]] std::unique_ptr<DecodePolicy> clone() const final {
    return std::make_unique<Policy>(static_cast<const Policy&>(*this));
  }

 private:
  friend Policy;
  CopiedPolicy() = default;
};

}  // namespace kvbench::presses

#pragma once

#include <string_view>

#include "presses/core/decode_policy.h"
#include "presses/decode/attention_history.h"

namespace kvbench::text {
class Tokenizer;
}

// FastGen's policies for single heads, and the cache that follows them while decoding.
namespace kvbench::presses {

enum class TokenKind : uint8_t { kOrdinary, kSpecial, kPunctuation };

std::vector<TokenKind> classify_tokens(std::span<const Token> tokens,
                                       const text::Tokenizer& tokenizer);

// What a head keeps besides the sinks. `window` and `heavy` are shares of the context.
struct HeadPolicy {
  // The text joins these parts with '+': full, special, punc, window:SHARE, heavy:SHARE. Throws
  // InputError.
  explicit HeadPolicy(std::string_view text);

  [[nodiscard]] bool protects(TokenKind kind) const {
    return (special && kind == TokenKind::kSpecial) ||
           (punctuation && kind == TokenKind::kPunctuation);
  }

  bool full = false;
  bool special = false;
  bool punctuation = false;
  double window = 0;
  double heavy = 0;
};

class HybridCache : public CopiedPolicy<HybridCache> {
 public:
  HybridCache(std::vector<HeadPolicy> heads, std::vector<TokenKind> context, int64_t sinks,
              const text::Tokenizer& tokenizer);

  [[nodiscard]] Needs needs() const override;
  void start(cache::RaggedCache& cache, int64_t planned_tokens) override;
  void admit(cache::RaggedCache& cache, const Pass& pass) override;
  void update(cache::RaggedCache& cache, const Pass& pass) override;
  [[nodiscard]] int64_t bytes() const override { return std::ssize(kinds_); }

 private:
  // Where the newest token goes in a head with these entries.
  [[nodiscard]] int64_t index_for(const HeadPolicy& policy, std::span<const int32_t> positions,
                                  std::span<const float> mean_weights) const;

  std::vector<HeadPolicy> heads_;
  std::vector<TokenKind> kinds_;  // by position
  double context_tokens_;
  int64_t sinks_;
  const text::Tokenizer* tokenizer_;
  AttentionHistory history_;
};

}  // namespace kvbench::presses

#include "presses/decode/head_policies.h"

#include <cmath>
#include <cstdlib>

#include "base/errors.h"
#include "text/tokenizer.h"

namespace kvbench::presses {
namespace {

constexpr int64_t kHistoryLength = 400;

TokenKind kind_of(Token token, const text::Tokenizer& tokenizer) {
  if (tokenizer.is_special(token)) return TokenKind::kSpecial;
  const std::string piece = tokenizer.piece(token);
  const bool is_punctuation = !piece.empty() && std::ranges::all_of(piece, [](unsigned char byte) {
    return std::ispunct(byte) != 0 || std::isspace(byte) != 0;
  });
  return is_punctuation ? TokenKind::kPunctuation : TokenKind::kOrdinary;
}

// The share in a part that reads "NAME:SHARE", or 0 for any other part.
double share_in(const std::string& part, const std::string& name) {
  if (!part.starts_with(name + ":")) return 0;
  char* end = nullptr;
  const double share = std::strtod(&part[name.size() + 1], &end);
  return *end == '\0' && share > 0 && share <= 1 ? share : 0;
}

}  // namespace

std::vector<TokenKind> classify_tokens(std::span<const Token> tokens,
                                       const text::Tokenizer& tokenizer) {
  std::vector<TokenKind> kinds(tokens.size());
  std::ranges::transform(tokens, kinds.begin(), [&](Token id) { return kind_of(id, tokenizer); });
  // Llama 2's chat markers are runs of ordinary tokens.
  for (const char* text : {"[INST]", "[/INST]"}) {
    const Tokens marker = tokenizer.encode(text);
    for (size_t at = 0; at + marker.size() <= tokens.size(); ++at) {
      if (!std::ranges::equal(marker, tokens.subspan(at, marker.size()))) continue;
      std::ranges::fill(std::span(kinds).subspan(at, marker.size()), TokenKind::kSpecial);
    }
  }
  return kinds;
}

HeadPolicy::HeadPolicy(std::string_view text) {
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('+', start), text.size());
    const std::string part(text.substr(start, end - start));
    start = end + 1;
    if (part == "full") {
      full = true;
    } else if (part == "special") {
      special = true;
    } else if (part == "punc") {
      punctuation = true;
    } else if (share_in(part, "window") > 0) {
      window = share_in(part, "window");
    } else if (share_in(part, "heavy") > 0) {
      heavy = share_in(part, "heavy");
    } else {
      throw InputError(
          "a policy joins full, special, punc, window:SHARE or heavy:SHARE with '+', each share "
          "above 0 and at most 1; got \"{}\"",
          part);
    }
  }
}

HybridCache::HybridCache(std::vector<HeadPolicy> heads, std::vector<TokenKind> context,
                         int64_t sinks, const text::Tokenizer& tokenizer)
    : heads_(std::move(heads)),
      kinds_(std::move(context)),
      context_tokens_(static_cast<double>(kinds_.size())),
      sinks_(sinks),
      tokenizer_(&tokenizer),
      history_(kHistoryLength, /*thresholding=*/false) {}

DecodePolicy::Needs HybridCache::needs() const {
  return {.weights = std::ranges::any_of(heads_, [](const auto& head) { return head.heavy > 0; }),
          .single_tokens = true};
}

void HybridCache::start(cache::RaggedCache& cache, int64_t planned_tokens) {
  if (needs().weights) history_.start(cache, planned_tokens);
}

int64_t HybridCache::index_for(const HeadPolicy& policy, std::span<const int32_t> positions,
                               std::span<const float> mean_weights) const {
  const int64_t length = std::ssize(positions);
  if (policy.full || policy.protects(kinds_.back())) return length;
  const int64_t window = std::lrint(policy.window * context_tokens_);
  const int64_t guarded =
      std::ranges::count_if(positions, [&](int32_t at) { return policy.protects(kinds_[at]); });
  if (length < sinks_ + guarded + window + std::lrint(policy.heavy * context_tokens_)) {
    return length;
  }
  if (policy.window == 0 && policy.heavy == 0) return cache::RaggedCache::kSkip;

  const int64_t now = std::ssize(kinds_) - 1;
  int64_t victim = length;
  double least = kInfinity;
  for (int64_t index = 0; index < length; ++index) {
    const int32_t at = positions[index];
    if (at < sinks_ || at > now - window || policy.protects(kinds_[at])) continue;
    const double worth = policy.heavy > 0 ? double{mean_weights[index]} : at;
    if (worth >= least) continue;
    least = worth;
    victim = index;
  }
  return victim;
}

void HybridCache::admit(cache::RaggedCache& cache, const Pass& pass) {
  kinds_.push_back(kind_of(pass.tokens[0], *tokenizer_));
  const std::vector<int32_t> positions = to_vector<int32_t>(cache.positions());
  const std::vector<float> means = needs().weights
                                       ? to_vector<float>(AttentionHistory::means(cache))
                                       : std::vector<float>(positions.size());
  std::vector<int64_t> indices;
  for (size_t head = 0; head < heads_.size(); ++head) {
    const auto [start, length] = cache.heads()[head];
    indices.push_back(index_for(heads_[head], std::span(positions).subspan(start, length),
                                std::span(means).subspan(start, length)));
  }
  cache.place(pass.entries, indices);
}

void HybridCache::update(cache::RaggedCache& cache, const Pass& pass) {
  if (needs().weights) history_.observe(cache, pass.weights);
}

}  // namespace kvbench::presses

#include "engine/decode/answer.h"

#include "engine/decode/sampling.h"

namespace kvbench::engine {

Token Answer::pick(const Tensor& logits, Token best) {
  const Decoding& decoding = generation_.decoding;
  if (!decoding.continuation.empty()) {
    const Token token = decoding.continuation[outcome_.tokens.size()];
    outcome_.negative_log_likelihood -= logits.log_softmax(0, at::kDouble)[token].item<double>();
    return token;
  }
  Tensor allowed = logits;
  if (outcome_.tokens.empty() && !decoding.barred_first.empty()) {
    allowed = logits.clone();
    for (const Token token : decoding.barred_first) {
      if (token < allowed.numel()) allowed[token].fill_(-kInfinity);
    }
    best = allowed.argmax().item<Token>();
  }
  const Sampling& sampling = generation_.sampling;
  return sampling.temperature > 0 ? sample_token(allowed, sampling, random_) : best;
}

std::string Answer::finish_reason() const {
  const Decoding& decoding = generation_.decoding;
  const Tokens& tokens = outcome_.tokens;
  const bool is_at_limit = std::ssize(tokens) >= decoding.most_tokens();
  if (!decoding.continuation.empty()) return is_at_limit ? "continuation" : "";
  if (!decoding.ignore_eos && std::ranges::count(stop_ids_, tokens.back()) > 0) return "eos";
  if (decoding.stop && decoding.stop(tokens)) return "stop";
  return is_at_limit ? "length" : "";
}

Token Answer::choose(const Tensor& output, const Tensor& logits, Token best) {
  if (outcome_.tokens.empty()) {
    first_token_time_ = Clock::now();
    if (generation_.details) outcome_.first_logits = top_logits(logits);
  }
  const Token token = pick(logits, best);
  if (generation_.on_step)
    generation_.on_step({std::ssize(outcome_.tokens), output, logits, best, token});
  outcome_.tokens.push_back(token);
  outcome_.finish_reason = finish_reason();
  if (is_finished()) {
    outcome_.decode_seconds =
        std::chrono::duration<double>(Clock::now() - first_token_time_).count();
    if (generation_.details) outcome_.last_logits = top_logits(logits);
  }
  return token;
}

}  // namespace kvbench::engine

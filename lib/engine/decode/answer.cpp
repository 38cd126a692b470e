#include "engine/decode/answer.h"

namespace kvbench::engine {

PickRule Answer::next_rule() {
  const Decoding& decoding = generation_.decoding;
  if (!decoding.continuation.empty()) return {.forced = decoding.continuation[length()]};
  PickRule rule{.sampling = generation_.sampling};
  if (length() == 0) rule.barred = decoding.barred_first;
  if (rule.sampling.temperature > 0) rule.uniform = random_.uniform();
  return rule;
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

void Answer::add(const Step& step) {
  if (length() == 0) {
    first_token_time_ = Clock::now();
    if (generation_.details) outcome_.first_logits = top_logits(step.logits);
  }
  if (generation_.on_step) generation_.on_step(step);
  outcome_.tokens.push_back(step.pick.token);
  outcome_.negative_log_likelihood -= step.pick.log_probability;
  outcome_.finish_reason = finish_reason();
  if (is_finished()) {
    outcome_.decode_seconds =
        std::chrono::duration<double>(Clock::now() - first_token_time_).count();
    if (generation_.details) outcome_.last_logits = top_logits(step.logits);
  }
}

}  // namespace kvbench::engine

#include "engine/sequence.h"

#include <cmath>
#include <limits>

#include "base/interrupt.h"
#include "engine/decode/sampling.h"

namespace kvbench::engine {

Sequence::Sequence(OpenContext context, const Request& query, const EngineOptions& options,
                   const model::Manifest& model, Roles roles,
                   std::function<void(Outcome)> on_finish)
    : context_(std::move(context)),
      query_(query),
      options_(options),
      model_(model),
      roles_(std::move(roles)),
      on_finish_(std::move(on_finish)),
      input_(context_.unfed.begin(), context_.unfed.end()),
      prompt_tokens_(std::ssize(input_) + std::ssize(query.question)),
      random_(query.sampling_seed) {
  input_.insert(input_.end(), query.question.begin(), query.question.end());
}

BatchInput Sequence::next_input() {
  const int64_t unfed = std::ssize(context_.unfed) - fed_;
  int64_t count = unfed > 0 ? std::min(unfed, context_.feed_step) : std::ssize(input_) - fed_;
  if (count > 1 && context_.cache.takes_single_tokens()) count = 1;
  const BatchInput input{.cache = &context_.cache,
                         .tokens = std::span(input_).subspan(fed_, count),
                         .generated = fed_ >= prompt_tokens_,
                         .error = &outcome_.error,
                         .trace = roles_.recorded == nullptr ? nullptr : roles_.recorded->trace()};
  fed_ += count;
  return input;
}

const Tokens& Sequence::forced() const {
  return roles_.follows_baseline ? roles_.compared->tokens() : query_.continuation;
}

Token Sequence::force(const Tensor& logits, Token best) {
  const int64_t step = std::ssize(outcome_.tokens);
  const Token token = forced()[step];
  const Tensor own = logits.log_softmax(0, at::kDouble);
  outcome_.negative_log_likelihood -= own[token].item<double>();
  if (roles_.compared) {
    const Tensor full = roles_.compared->log_probabilities(step);
    const auto steps = static_cast<double>(forced().size());
    outcome_.metrics["kl"] += std::max(0.0, full.exp().dot(full.sub(own)).item<double>()) / steps;
    outcome_.metrics["top1_flips"] += full.argmax().item<Token>() == best ? 0 : 1 / steps;
  }
  return token;
}

Token Sequence::choose_first(const Tensor& logits) {
  const Tensor allowed = logits.clone();
  for (const Token token : query_.barred_first) {
    if (token < allowed.numel()) allowed[token].fill_(-std::numeric_limits<double>::infinity());
  }
  if (options_.sampling.temperature > 0) return sample_token(allowed, options_.sampling, random_);
  return allowed.argmax().item<Token>();
}

std::string Sequence::finish_reason() const {
  const Tokens& tokens = outcome_.tokens;
  if (!forced().empty()) return tokens.size() == forced().size() ? "continuation" : "";
  if (!query_.ignore_eos && std::ranges::count(model_.stop_ids, tokens.back()) > 0) return "eos";
  if (query_.stop && query_.stop(tokens)) return "stop";
  return std::ssize(tokens) >= query_.max_new_tokens ? "length" : "";
}

void Sequence::accept(const Tensor& logits, float largest, Token best) {
  if (!std::isfinite(largest)) {
    outcome_.error =
        fmt::format("the logits of new token {} are not finite", outcome_.tokens.size());
    return;
  }
  if (outcome_.tokens.empty()) {
    first_token_time_ = Clock::now();
    if (options_.details) outcome_.first_logits = top_logits(logits);
  }
  Token token = best;
  if (!forced().empty()) {
    token = force(logits, best);
  } else if (outcome_.tokens.empty() && !query_.barred_first.empty()) {
    token = choose_first(logits);
  } else if (options_.sampling.temperature > 0) {
    token = sample_token(logits, options_.sampling, random_);
  }
  if (roles_.recorded != nullptr) roles_.recorded->record(output(), token);
  outcome_.tokens.push_back(token);
  input_.push_back(token);
  outcome_.finish_reason = finish_reason();
  if (!is_finished()) return;
  outcome_.decode_seconds = std::chrono::duration<double>(Clock::now() - first_token_time_).count();
  if (options_.details) outcome_.last_logits = top_logits(logits);
}

void Sequence::deliver() {
  if (!outcome_.error.empty()) {
    on_finish_({.error = outcome_.error});
    return;
  }
  context_.cache.report(query_.evidence, options_.details, outcome_);
  on_finish_(std::move(outcome_));
}

namespace {

using Batch = std::vector<std::unique_ptr<Sequence>>;

void feed(Forward& forward, const Batch& batch) {
  std::vector<Sequence*> fed;
  std::vector<BatchInput> inputs;
  for (const auto& sequence : batch) {
    if (!sequence->has_input()) continue;
    fed.push_back(sequence.get());
    inputs.push_back(sequence->next_input());
  }
  if (fed.empty()) return;
  const std::vector<Tensor> outputs = forward.run(inputs).split(1);
  for (size_t i = 0; i < fed.size(); ++i) fed[i]->set_output(outputs[i]);
}

void choose_tokens(const model::Model& model, const Batch& batch) {
  std::vector<Sequence*> ready;
  std::vector<Tensor> outputs;
  for (const auto& sequence : batch) {
    if (sequence->has_input() || sequence->is_finished()) continue;
    ready.push_back(sequence.get());
    outputs.push_back(sequence->output());
  }
  if (ready.empty()) return;
  const Tensor logits = model.logits(at::cat(outputs));
  const auto [values, ids] = logits.max(1);
  const std::vector<float> largest = to_vector<float>(values);
  const Tokens best = to_vector<Token>(ids);
  for (int64_t i = 0; i < std::ssize(ready); ++i) ready[i]->accept(logits[i], largest[i], best[i]);
}

}  // namespace

void decode(const model::Model& model, Batch batch, int64_t chunk) {
  Forward forward(model, chunk);
  while (!batch.empty()) {
    check_interrupt();
    feed(forward, batch);
    choose_tokens(model, batch);
    for (auto& sequence : batch) {
      if (!sequence->is_finished()) continue;
      sequence->deliver();
      sequence.reset();
    }
    std::erase(batch, nullptr);
  }
}

}  // namespace kvbench::engine

#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "base/random.h"
#include "engine/engine.h"
#include "engine/measure/baseline.h"

namespace kvbench::engine {

// A compressed context, ready to be asked.
struct OpenContext {
  SequenceCache cache;
  Tensor output;                   // of the last prefilled token, if the answer starts from it
  std::span<const Token> unfed{};  // the rest of a context that the press feeds
  int64_t feed_step = 1;
};

// One answer in the making. It outlives neither its query nor its options.
class Sequence {
 public:
  struct Roles {
    Baseline* recorded = nullptr;        // this is the uncompressed answer
    std::shared_ptr<Baseline> compared;  // kl is measured against it, if the tokens are forced
    bool follows_baseline = false;       // forces the compared answer's tokens
  };

  Sequence(OpenContext context, const Request& query, const EngineOptions& options,
           const model::Manifest& model, Roles roles, std::function<void(Outcome)> on_finish);

  // While there is input, the model must take it; then it is the turn of accept.
  [[nodiscard]] bool has_input() const { return fed_ < std::ssize(input_); }
  [[nodiscard]] BatchInput next_input();
  void set_output(Tensor output) { context_.output = std::move(output); }
  [[nodiscard]] const Tensor& output() const { return context_.output; }
  // logits [vocabulary] of output(), with their largest and its id.
  void accept(const Tensor& logits, float largest, Token best);

  [[nodiscard]] bool is_finished() const {
    return !outcome_.error.empty() || !outcome_.finish_reason.empty();
  }
  void deliver();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] const Tokens& forced() const;
  Token force(const Tensor& logits, Token best);
  Token choose_first(const Tensor& logits);
  [[nodiscard]] std::string finish_reason() const;

  OpenContext context_;
  const Request& query_;
  const EngineOptions& options_;
  const model::Manifest& model_;
  Roles roles_;
  std::function<void(Outcome)> on_finish_;

  Tokens input_;  // the unfed context, the question, then the answer
  int64_t fed_ = 0;
  int64_t prompt_tokens_;
  Random random_;
  Outcome outcome_;
  Clock::time_point first_token_time_;
};

// Answers all sequences as one batch. Each is delivered, and freed, as soon as it is finished.
void decode(const model::Model& model, std::vector<std::unique_ptr<Sequence>> batch, int64_t chunk);

}  // namespace kvbench::engine

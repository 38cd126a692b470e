#pragma once

#include <chrono>
#include <functional>

#include "base/random.h"
#include "engine/decode/forward.h"
#include "engine/job.h"

namespace kvbench::engine {

// One step of an answer, as an observer sees it.
struct Step {
  int64_t index;
  const Tensor& output;  // [1, hidden_size]
  const Tensor& logits;  // [vocabulary]
  Token best;
  Token chosen;
};

// How a sequence answers, and what is measured meanwhile.
struct Generation {
  Decoding decoding{};
  Sampling sampling{};
  std::vector<int32_t> evidence{};  // see Request
  bool details = false;             // see Outcome
  std::function<void(const Step&)> on_step{};
  Trace* trace = nullptr;  // If given, it gains every pass.
};

// Chooses the tokens of one answer, and says when it has ended.
class Answer {
 public:
  Answer(Generation generation, const model::Manifest& model)
      : generation_(std::move(generation)),
        stop_ids_(model.stop_ids),
        random_(generation_.decoding.sampling_seed) {}

  // Gives the next token, from logits [vocabulary] whose largest is that of `best`.
  Token choose(const Tensor& output, const Tensor& logits, Token best);

  [[nodiscard]] bool is_finished() const { return !outcome_.finish_reason.empty(); }
  [[nodiscard]] const Generation& generation() const { return generation_; }
  [[nodiscard]] Outcome& outcome() { return outcome_; }

 private:
  using Clock = std::chrono::steady_clock;

  Token pick(const Tensor& logits, Token best);
  [[nodiscard]] std::string finish_reason() const;

  Generation generation_;
  Tokens stop_ids_;
  Random random_;
  Outcome outcome_;
  Clock::time_point first_token_time_;
};

}  // namespace kvbench::engine

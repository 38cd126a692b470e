#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "base/random.h"
#include "engine/decode/forward.h"
#include "engine/decode/sampling.h"
#include "engine/job.h"

namespace kvbench::engine {

// One step of an answer, as an observer sees it.
struct Step {
  int64_t index;
  const Tensor& output;  // [1, hidden_size]
  const Tensor& logits;  // [vocabulary]
  Pick pick;
  // float64 [vocabulary]: the log-probabilities of Generation::reference, if there is one.
  const Tensor& reference;
};

// How a sequence answers, and what is measured meanwhile.
struct Generation {
  Decoding decoding{};
  Sampling sampling{};
  std::vector<int32_t> evidence{};  // see Request
  bool details = false;             // see Outcome
  std::function<void(const Step&)> on_step{};
  // Another answer's output for each step. Their logits are computed with those of the batch.
  std::span<const Tensor> reference{};
  Trace* trace = nullptr;  // If given, it gains every pass.
};

// Chooses the tokens of one answer, and says when it has ended.
class Answer {
 public:
  Answer(Generation generation, const model::Manifest& model)
      : generation_(std::move(generation)),
        stop_ids_(model.stop_ids),
        random_(generation_.decoding.sampling_seed) {}

  // How the next token is to be picked. This takes one random number if it is drawn, so that cells
  // with equal seeds stay comparable.
  PickRule next_rule();
  void add(const Step& step);

  [[nodiscard]] int64_t length() const { return std::ssize(outcome_.tokens); }
  [[nodiscard]] bool is_finished() const { return !outcome_.finish_reason.empty(); }
  [[nodiscard]] const Generation& generation() const { return generation_; }
  [[nodiscard]] Outcome& outcome() { return outcome_; }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::string finish_reason() const;

  Generation generation_;
  Tokens stop_ids_;
  Random random_;
  Outcome outcome_;
  Clock::time_point first_token_time_;
};

}  // namespace kvbench::engine

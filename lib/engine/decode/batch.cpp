#include "engine/decode/batch.h"

#include <map>
#include <utility>

#include "base/interrupt.h"

namespace kvbench::engine {

void Batch::generate(Sequence& sequence, Generation generation,
                     std::function<void(Outcome)> on_finish) {
  Trace* const trace = generation.trace;
  members_.push_back({sequence, Answer(std::move(generation), sequence.state_.model->manifest()),
                      trace, std::move(on_finish)});
  has_grown_ = true;
}

void Batch::run_appended(Sequence& sequence, std::function<void()> on_finish, Trace* trace) {
  members_.push_back({sequence, std::nullopt, trace,
                      [then = std::move(on_finish)](const Outcome& /*none*/) { then(); }});
  has_grown_ = true;
}

void Batch::run(const std::function<bool()>& pauses) {
  // A CUDA graph must not outlive a pause, during which another may be captured.
  std::optional<Forward> forward;
  for (finish(); !members_.empty() && !(pauses && pauses()); finish()) {
    check_interrupt();
    // Forward knows a batch by its addresses, and a newcomer may have that of one who has left.
    if (std::exchange(has_grown_, false) || !forward) {
      const Sequence::State& state = members_.front().sequence.state_;
      forward.emplace(*state.model, state.chunk);
    }
    run_waiting_passes(*forward);
    choose_tokens();
  }
}

// Takes each sequence's first waiting pass through the model.
void Batch::run_waiting_passes(Forward& forward) {
  std::vector<Sequence::State*> states;
  std::vector<BatchInput> inputs;
  for (Member& member : members_) {
    Sequence::State& state = member.sequence.state_;
    if (state.waiting.empty()) continue;
    states.push_back(&state);
    inputs.push_back({.cache = &member.sequence.cache(),
                      .recurrent = &state.recurrent,
                      .tokens = state.waiting.front().tokens,
                      .generated = state.waiting.front().generated,
                      .error = &state.error,
                      .trace = member.trace});
  }
  if (inputs.empty()) return;
  const std::vector<Tensor> outputs = forward.run(inputs).split(1);
  for (size_t i = 0; i < states.size(); ++i) {
    states[i]->output = outputs[i];
    states[i]->waiting.pop_front();
  }
}

// Each answer that has no pass left to run gets its next token.
void Batch::choose_tokens() {
  struct Ready {
    Sequence& sequence;
    Answer& answer;
    const Tensor* reference;  // may be null
  };
  std::vector<Ready> ready;
  std::vector<Tensor> outputs;
  std::vector<PickRule> rules;
  for (auto& [sequence, answer, trace, on_finish] : members_) {
    if (!answer || !sequence.state_.waiting.empty() || !sequence.error().empty()) continue;
    const std::span<const Tensor> reference = answer->generation().reference;
    ready.push_back(
        {sequence, *answer, reference.empty() ? nullptr : &reference[answer->length()]});
    outputs.push_back(sequence.state_.output);
    rules.push_back(answer->next_rule());
  }
  if (ready.empty()) return;
  std::map<const Tensor*, int64_t> row_of;
  for (const Ready& each : ready) {
    if (each.reference != nullptr && row_of.try_emplace(each.reference, outputs.size()).second) {
      outputs.push_back(*each.reference);
    }
  }
  const Tensor logits = ready[0].sequence.state_.model->logits(at::cat(outputs));
  const std::vector<Pick> picks = pick_tokens(logits.narrow(0, 0, std::ssize(ready)), rules);

  // Sequences with the same reference are mostly neighbours, so only the latest one is kept.
  const Tensor* latest = nullptr;
  Tensor log_probabilities;
  for (int64_t i = 0; i < std::ssize(ready); ++i) {
    const auto& [sequence, answer, reference] = ready[i];
    if (!picks[i].is_finite) {
      sequence.state_.error =
          fmt::format("the logits of new token {} are not finite", answer.length());
      continue;
    }
    if (reference != nullptr && std::exchange(latest, reference) != reference) {
      log_probabilities = logits[row_of[reference]].log_softmax(0, at::kDouble);
    }
    sequence.cache().count_answer_token(answer.length());
    answer.add({answer.length(), outputs[i], logits[i], picks[i],
                reference != nullptr ? log_probabilities : Tensor()});
    sequence.enqueue({&picks[i].token, 1}, /*generated=*/true);
  }
}

// Hands over the work that has ended or failed, and takes its sequences out of the batch.
void Batch::finish() {
  for (auto member = members_.begin(); member != members_.end();) {
    auto& [sequence, answer, trace, on_finish] = *member;
    if (!sequence.error().empty() || (!answer && sequence.state_.waiting.empty())) {
      on_finish({.error = sequence.error()});
    } else if (answer && answer->is_finished()) {
      sequence.cache().report(answer->generation().evidence, answer->generation().details,
                              answer->outcome());
      on_finish(std::move(answer->outcome()));
    } else {
      ++member;
      continue;
    }
    member = members_.erase(member);
  }
}

}  // namespace kvbench::engine

// The loop that generates the answers of a batch of sequences.
#include <cmath>
#include <list>

#include "base/interrupt.h"
#include "engine/sequence.h"

namespace kvbench::engine {

class Batch {
 public:
  explicit Batch(std::vector<BatchMember> members)
      : model_(*members.at(0).sequence->state_.model),
        forward_(model_, members[0].sequence->state_.chunk) {
    for (BatchMember& member : members) {
      members_.push_back({*member.sequence, Answer(std::move(member.generation), model_.manifest()),
                          std::move(member.on_finish)});
    }
  }

  void run() {
    for (finish(); !members_.empty(); finish()) {
      check_interrupt();
      run_waiting_passes();
      choose_tokens();
    }
  }

  void run_appended() {
    const auto is_done = [](const Member& member) {
      return member.sequence.state_.waiting.empty() || !member.sequence.error().empty();
    };
    for (members_.remove_if(is_done); !members_.empty(); members_.remove_if(is_done)) {
      run_waiting_passes();
    }
  }

 private:
  struct Member {
    Sequence& sequence;
    Answer answer;
    std::function<void(Outcome)> on_finish;
  };

  // Takes each sequence's first waiting pass through the model.
  void run_waiting_passes() {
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
                        .trace = member.answer.generation().trace});
    }
    if (inputs.empty()) return;
    const std::vector<Tensor> outputs = forward_.run(inputs).split(1);
    for (size_t i = 0; i < states.size(); ++i) {
      states[i]->output = outputs[i];
      states[i]->waiting.pop_front();
    }
  }

  // Each sequence that has no pass left to run gets its next token.
  void choose_tokens() {
    std::vector<Member*> ready;
    std::vector<Tensor> outputs;
    for (Member& member : members_) {
      const Sequence::State& state = member.sequence.state_;
      if (!state.waiting.empty() || !state.error.empty()) continue;
      ready.push_back(&member);
      outputs.push_back(state.output);
    }
    if (ready.empty()) return;
    const Tensor logits = model_.logits(at::cat(outputs));
    const auto [values, ids] = logits.max(1);
    const std::vector<float> largest = to_vector<float>(values);
    const Tokens best = to_vector<Token>(ids);
    for (int64_t i = 0; i < std::ssize(ready); ++i) {
      auto& [sequence, answer, on_finish] = *ready[i];
      if (std::isfinite(largest[i])) {
        sequence.cache().count_answer_token(std::ssize(answer.outcome().tokens));
        const Token token = answer.choose(outputs[i], logits[i], best[i]);
        sequence.enqueue({&token, 1}, /*generated=*/true);
      } else {
        sequence.state_.error = fmt::format("the logits of new token {} are not finite",
                                            answer.outcome().tokens.size());
      }
    }
  }

  // Hands over the answers that have ended or failed, and takes their sequences out of the batch.
  void finish() {
    for (auto member = members_.begin(); member != members_.end();) {
      auto& [sequence, answer, on_finish] = *member;
      if (!sequence.error().empty()) {
        on_finish({.error = sequence.error()});
      } else if (answer.is_finished()) {
        sequence.cache().report(answer.generation().evidence, answer.generation().details,
                                answer.outcome());
        on_finish(std::move(answer.outcome()));
      } else {
        ++member;
        continue;
      }
      member = members_.erase(member);
    }
  }

  const model::Model& model_;
  Forward forward_;
  std::list<Member> members_;
};

void generate_batch(std::vector<BatchMember> members) {
  if (members.empty()) return;
  Batch batch(std::move(members));
  batch.run();
}

void run_appended(std::vector<BatchMember> members) {
  if (!members.empty()) Batch(std::move(members)).run_appended();
}

}  // namespace kvbench::engine

#include "engine/decode/dialogue.h"

namespace kvbench::engine {
namespace {

// Ends the turn before `turn`, and appends the next prompt.
void open_turn(std::span<Dialogue> dialogues, int64_t turn) {
  const auto closing_of = [&](const Request& request) {
    return request.recompress ? request.later_turns[turn - 1].closing : 0;
  };
  const auto prompt_of = [&](const Request& request) {
    return std::span(request.later_turns[turn - 1].prompt);
  };
  std::vector<BatchMember> closed;
  for (const Dialogue& dialogue : dialogues) {
    const Request& request = *dialogue.request;
    dialogue.sequence->drop_stop_id();
    dialogue.sequence->append(prompt_of(request).first(closing_of(request)));
    if (request.recompress) closed.push_back({dialogue.sequence.get()});
  }
  run_appended(std::move(closed));
  for (const Dialogue& dialogue : dialogues) {
    const Request& request = *dialogue.request;
    dialogue.sequence->start_turn(request.recompress);
    dialogue.sequence->append(prompt_of(request).subspan(closing_of(request)));
  }
}

void answer_turn(std::span<Dialogue> dialogues, int64_t turn) {
  const auto is_last = [&](const Dialogue& dialogue) {
    return turn + 1 == dialogue.request->turns();
  };
  // An answer that is to be discarded is given by a fork, which need not run the prompt again.
  const auto forks = [&](const Dialogue& dialogue) {
    return !is_last(dialogue) && !dialogue.request->keeps_answers;
  };
  std::vector<BatchMember> prompted;
  for (const Dialogue& dialogue : dialogues) {
    if (forks(dialogue)) prompted.push_back({dialogue.sequence.get(), dialogue.generation(turn)});
  }
  run_appended(std::move(prompted));

  std::vector<BatchMember> batch;
  for (Dialogue& dialogue : dialogues) {
    const std::shared_ptr<Sequence> speaker =
        forks(dialogue) ? std::make_shared<Sequence>(dialogue.sequence->fork()) : dialogue.sequence;
    if (is_last(dialogue)) dialogue.sequence.reset();
    batch.push_back(
        {speaker.get(), dialogue.generation(turn), [speaker, &dialogue, turn](Outcome outcome) {
           outcome.turn = turn;
           dialogue.on_answer(std::move(outcome));
         }});
  }
  generate_batch(std::move(batch));
}

}  // namespace

void run_dialogues(std::vector<Dialogue> dialogues) {
  for (int64_t turn = 0; !dialogues.empty(); ++turn) {
    if (turn > 0) open_turn(dialogues, turn);
    answer_turn(dialogues, turn);
    std::erase_if(dialogues, [](const Dialogue& dialogue) { return !dialogue.sequence; });
  }
}

}  // namespace kvbench::engine

#include "engine/decode/dialogue.h"

namespace kvbench::engine {
namespace {

// The batch's callbacks own the dialogue, so it is freed when its last one has been called.
using RunningDialogue = std::shared_ptr<const Dialogue>;

void answer_turn(Batch& batch, const RunningDialogue& dialogue, int64_t turn);

// Ends the turn before `turn`, appends the next prompt and answers it.
void open_turn(Batch& batch, const RunningDialogue& dialogue, int64_t turn) {
  const bool recompress = dialogue->request->recompress;
  const LaterTurn& next = dialogue->request->later_turns[turn - 1];
  const std::span prompt(next.prompt);
  const int64_t closing = recompress ? next.closing : 0;
  dialogue->sequence->drop_stop_id();
  dialogue->sequence->append(prompt.first(closing));
  const auto ask = [=, &batch] {
    dialogue->sequence->start_turn(recompress);
    dialogue->sequence->append(prompt.subspan(closing));
    answer_turn(batch, dialogue, turn);
  };
  if (recompress) {
    batch.run_appended(*dialogue->sequence, ask);
  } else {
    ask();
  }
}

void answer_turn(Batch& batch, const RunningDialogue& dialogue, int64_t turn) {
  const bool is_last = turn + 1 == dialogue->request->turns();
  const auto answer_by = [=, &batch](const std::shared_ptr<Sequence>& speaker) {
    batch.generate(*speaker, dialogue->generation(turn),
                   [speaker, dialogue, turn, is_last, &batch](Outcome outcome) {
                     outcome.turn = turn;
                     dialogue->on_answer(std::move(outcome));
                     if (!is_last) open_turn(batch, dialogue, turn + 1);
                   });
  };
  if (is_last || dialogue->request->keeps_answers) {
    answer_by(dialogue->sequence);
    return;
  }
  // An answer that is to be discarded is given by a fork, which need not run the prompt again.
  batch.run_appended(
      *dialogue->sequence,
      [=] { answer_by(std::make_shared<Sequence>(dialogue->sequence->fork())); },
      dialogue->generation(turn).trace);
}

}  // namespace

void start_dialogue(Batch& batch, Dialogue dialogue) {
  answer_turn(batch, std::make_shared<Dialogue>(std::move(dialogue)), 0);
}

}  // namespace kvbench::engine

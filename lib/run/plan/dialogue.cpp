#include "run/plan/dialogue.h"

#include <memory>
#include <utility>

#include "base/errors.h"

namespace kvbench::run {
namespace {

Turns split_into_turns(tasks::Sample sample) {
  std::vector<tasks::Sample> later_turns = std::exchange(sample.later_turns, {});
  Turns turns{std::make_shared<const tasks::Sample>(std::move(sample))};
  for (tasks::Sample& turn : later_turns) {
    turn.system = turns.front()->system;
    turn.protected_pieces = turns.front()->protected_pieces;
    turns.push_back(std::make_shared<const tasks::Sample>(std::move(turn)));
  }
  return turns;
}

void check_gold_replies(const Turns& turns) {
  for (size_t turn = 0; turn < turns.size(); ++turn) {
    const bool is_last = turn + 1 == turns.size();
    if (turns[turn]->gold_reply || (is_last && !turns[turn]->answers.empty())) continue;
    throw InputError(
        R"(turn {} (of {}, counted from 0) has no answer, which gold history needs; give it one, or set "history" to own or none)",
        turn, turns.size());
  }
}

}  // namespace

std::vector<SampleInput> ask_sample(const text::FramedContext& context, tasks::Sample sample,
                                    std::string_view history, text::PromptOptions options,
                                    int64_t context_limit) {
  const bool is_dialogue = !sample.later_turns.empty();
  options.as_rendered = options.as_rendered || is_dialogue || sample.system;
  options.protected_pieces = sample.protected_pieces;
  Turns turns = split_into_turns(std::move(sample));
  const auto is_scored = [&](size_t turn) { return !is_dialogue || !turns[turn]->answers.empty(); };
  std::vector<SampleInput> inputs;
  if (history == "none") {
    for (int64_t turn = 0; turn < std::ssize(turns); ++turn) {
      if (!is_scored(turn)) continue;
      inputs.push_back(ask_within_limit(context, {turns[turn]}, false, options, context_limit));
      inputs.back().turn = turn;
    }
    return inputs;
  }
  if (is_dialogue && history == "gold") check_gold_replies(turns);
  while (turns.size() > 1 && !is_scored(turns.size() - 1)) turns.pop_back();
  SampleInput& input = inputs.emplace_back(
      ask_within_limit(context, turns, is_dialogue && history == "own", options, context_limit));
  input.is_scored = is_scored(0);
  for (SampleInput& turn : input.later_turns) turn.is_scored = is_scored(turn.turn);
  return inputs;
}

}  // namespace kvbench::run

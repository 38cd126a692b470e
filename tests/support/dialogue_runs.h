#pragma once

#include "support/engine_runs.h"

namespace kvbench {

constexpr int64_t kTurnAnswer = 4;
constexpr int64_t kTurnClosing = 3;
constexpr int64_t kTurnPrompt = 9;

// Makes a dialogue of three turns of the request.
inline engine::Request as_dialogue(engine::Request request, bool keeps_answers, bool recompress) {
  request.decoding = {.max_new_tokens = kTurnAnswer, .ignore_eos = true};
  for (const uint64_t seed : {5, 6}) {
    request.later_turns.push_back(
        {random_tokens(seed, kTurnPrompt), kTurnClosing, request.decoding, request.evidence});
  }
  request.keeps_answers = keeps_answers;
  request.recompress = recompress;
  return request;
}

// The outcomes by turn and by cell.
inline std::vector<std::vector<engine::Outcome>> turn_answers(
    const Tokens& context, const engine::Request& request, engine::EngineOptions options = {},
    const std::vector<int32_t>& protected_positions = {}) {
  options.details = true;
  const std::vector<engine::Outcome> none(request.cells.size(), {.error = "never delivered"});
  std::vector outcomes(request.turns(), none);
  const auto store = [&](size_t, size_t cell, engine::Outcome outcome) {
    engine::Outcome& place = outcomes.at(outcome.turn)[cell];
    CHECK(place.error == "never delivered");
    place = std::move(outcome);
  };
  engine::Engine engine(tiny_model(), options);
  engine.submit({context, {request}, store, 3, protected_positions});
  engine.flush();
  return outcomes;
}

}  // namespace kvbench

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/sequence.h"

namespace kvbench::engine {

// One sequence's way through the turns of a request. A single question is a dialogue of one turn.
struct Dialogue {
  std::shared_ptr<Sequence> sequence;  // with the first question appended
  const Request* request;
  std::function<Generation(int64_t turn)> generation;
  std::function<void(Outcome)> on_answer;  // It is called for every turn, in order.
};

// Answers each turn of all the dialogues as one batch. A sequence is freed after its last answer.
void run_dialogues(std::vector<Dialogue> dialogues);

}  // namespace kvbench::engine

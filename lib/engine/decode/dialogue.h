#pragma once

#include <functional>
#include <memory>

#include "engine/decode/batch.h"

namespace kvbench::engine {

// One sequence's way through the turns of a request. A single question is a dialogue of one turn.
struct Dialogue {
  std::shared_ptr<Sequence> sequence;  // with the first question appended
  const Request* request;
  std::function<Generation(int64_t turn)> generation;
  std::function<void(Outcome)> on_answer;  // It is called for every turn, in order.
};

// Adds the dialogue to the batch, where each turn starts as soon as the one before it has ended.
// The sequence is freed after its last answer.
void start_dialogue(Batch& batch, Dialogue dialogue);

}  // namespace kvbench::engine

#pragma once

#include <utility>
#include <vector>

#include "tasks/sample.h"

namespace kvbench::tasks {

// Makes one sample of a dialogue's turns. A single turn becomes a plain sample.
inline Sample dialogue_of(std::vector<Sample> turns) {
  Sample sample = std::move(turns.front());
  turns.erase(turns.begin());
  if (turns.empty()) sample.gold_reply.reset();
  sample.later_turns = std::move(turns);
  return sample;
}

}  // namespace kvbench::tasks

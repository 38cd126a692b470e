#pragma once

#include <functional>
#include <list>
#include <optional>

#include "engine/sequence.h"

namespace kvbench::engine {

// Sequences that go through the model together, so that each weight is read once a step. A sequence
// may join between any two steps, and leaves as soon as its work is done.
class Batch {
 public:
  // These only add work, and `on_finish` may add more. It is destroyed as soon as it has been
  // called, so it may own the sequence.
  void generate(Sequence& sequence, Generation generation, std::function<void(Outcome)> on_finish);
  // Takes what was appended through the model, and answers nothing. `trace` gains those passes.
  void run_appended(Sequence& sequence, std::function<void()> on_finish, Trace* trace = nullptr);

  // Runs until no work is left, or until `pauses`, which is asked before each step.
  // If it throws, the sequences are in no state to go on, and the batch must be cleared.
  void run(const std::function<bool()>& pauses = {});
  void clear() { members_.clear(); }

 private:
  struct Member {
    Sequence& sequence;
    std::optional<Answer> answer;
    Trace* trace;
    std::function<void(Outcome)> on_finish;
  };

  void run_waiting_passes(Forward& forward);
  void choose_tokens();
  void finish();

  std::list<Member> members_;
  bool has_grown_ = false;  // since the last step
};

}  // namespace kvbench::engine

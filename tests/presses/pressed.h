#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "presses/core/budget.h"
#include "presses/stream.h"

namespace kvbench::presses {

struct Setup {
  Budget budget{};
  int context = 0;  // the stream's first tokens; 0 for all
  uint64_t seed = 1;
  Vector state{};    // for one head: replaces what the press hands over to its policy
  int question = 1;  // the context's last tokens, for a press that reads the question
};

// Layers under a press, held and stepped by the engine's own layer state. There is no model around
// them: each layer's inputs are fixed by its stream.
class Pressed {
 public:
  // Prefills and compresses the context, or as much of it as the press does not feed.
  Pressed(std::string_view call, const std::vector<Stream>& layers, const Setup& setup);
  Pressed(std::string_view call, const Stream& layer, const Setup& setup = {});
  ~Pressed();

  [[nodiscard]] int seen() const;
  // How many tokens of a context that is still being fed, or of a question, make one pass.
  [[nodiscard]] int next_pass(int waiting) const;
  // Takes the next tokens as one pass. Returns layer 0's output, by token, query head and channel.
  Vector pass(int count, bool generated = false);
  // Takes single generated tokens until `end` have been seen.
  void generate_until(int end);

  // Positions, ascending.
  [[nodiscard]] Kept kept(int layer = 0) const;
  // The entries of each layer's first head.
  [[nodiscard]] std::vector<int> lengths() const;
  // Of a first head that owns its entries, in order of slot.
  [[nodiscard]] Positions slots() const;
  // As attention reads them from a layer that owns its entries: by head, then slot.
  [[nodiscard]] std::vector<Matrix> stored_keys() const;
  [[nodiscard]] std::vector<Matrix> stored_values() const;
  // What layer 0 hands over to its policy for the kept entries: by head, entry and column.
  [[nodiscard]] Vector handed_over() const;

  // By layer, where there is one.
  [[nodiscard]] Vector metric(const std::string& name) const;
  [[nodiscard]] bool warns() const;
  [[nodiscard]] int64_t most_entries() const;
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] int64_t peak_bytes() const;
  // What layer 0 read in the last pass, which must have been a step.
  [[nodiscard]] double read_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Kept kept_by(std::string_view call, const Stream& layer, const Budget& budget = {});
// A scorer's scores in each head. Those of pinned tokens mean nothing.
Matrix scores_by(std::string_view call, const Stream& layer);

std::vector<std::string> registered_presses();
// The message of the kvbench::Error that `work` throws, or "" if it throws none.
std::string error_of(const std::function<void()>& work);

}  // namespace kvbench::presses

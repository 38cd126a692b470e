#pragma once

#include <deque>
#include <limits>
#include <optional>
#include <span>

#include "engine/decode/answer.h"
#include "engine/decode/forward.h"
#include "engine/engine.h"
#include "engine/prefill/compression.h"
#include "engine/prefill/prefill.h"

namespace kvbench::engine {

// A stream of tokens with its cache, which outlives an answer. Protocols, chunked prefills,
// dialogues and diagnostics are all made of its four operations. If its press fails, it keeps the
// error, and every later answer has that error.
class Sequence {
 public:
  static constexpr int64_t kUnplanned = std::numeric_limits<int32_t>::max();

  // Prefills and compresses a context. Each layer is compacted before the next is computed, unless
  // the press spans layers. At most `planned_tokens` may follow, which bounds the spare slots.
  // The model and the context must outlive the sequence and its forks.
  static Sequence prefill(const model::Model& model, std::span<const Token> context,
                          Compression compression, const PrefillOptions& options = {},
                          int64_t planned_tokens = kUnplanned, PhaseSeconds* phases = nullptr);
  // Adds tokens as one pass. They go through the model at the next generate, with the rest of its
  // batch.
  void append(std::span<const Token> tokens) { enqueue(tokens, /*generated=*/false); }
  // Answers. All tokens of the answer are then part of the sequence.
  Outcome generate(Generation generation);
  // A sequence that goes on from here independently. It shares what neither of them can change.
  [[nodiscard]] Sequence fork() const;

  // These two go between the turns of a dialogue. The first takes back the stop id that has ended
  // the last answer, if one has. See SequenceCache::start_turn for the second.
  void drop_stop_id();
  void start_turn(bool recompresses);

  [[nodiscard]] const std::string& error() const { return state_.error; }
  // The metrics and warnings that the press gave at the prefill.
  [[nodiscard]] const Outcome& notes() const { return state_.notes; }
  // Only a sequence whose prefill succeeded has one.
  [[nodiscard]] SequenceCache& cache() { return cache_.value(); }

 private:
  friend class SharedPrefill;
  friend class Batch;

  struct WaitingPass {
    Tokens tokens;
    bool generated;
  };

  // All that a fork can simply copy.
  struct State {
    const model::Model* model;
    presses::PressPtr press;  // Policies and edits refer to it.
    int64_t chunk;
    int64_t room;  // the tokens that may still be added
    std::string error;
    Outcome notes;
    std::deque<WaitingPass> waiting{};
    Tensor output{};  // [1, hidden_size], of the last token that went through the model
    model::RecurrentState recurrent{};
  };

  Sequence(const model::Model& model, const Compression& compression, int64_t chunk,
           int64_t planned_tokens);
  explicit Sequence(State state) : state_(std::move(state)) {}

  void enqueue(std::span<const Token> tokens, bool generated);

  State state_;
  std::optional<SequenceCache> cache_;
};

}  // namespace kvbench::engine

#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "presses/core/budget.h"
#include "presses/registry/catalog.h"

// What the engine is asked, and what it answers.
namespace kvbench::engine {

struct Cell {
  presses::ConfiguredPress press;
  presses::Budget budget;
};

struct Sampling {
  double temperature = 0;  // 0 is greedy
  double top_p = 1;
  int64_t top_k = 0;  // 0 for all
};

// How the tokens of one answer are chosen, and when it ends.
struct Decoding {
  int64_t max_new_tokens = 1;
  bool ignore_eos = false;
  std::function<bool(std::span<const Token>)> stop{};  // It is given the answer so far.
  uint64_t sampling_seed = 0;
  // If given, these tokens take the place of an answer, and their likelihood is measured.
  Tokens continuation{};
  Tokens barred_first{};  // The answer starts with none of these.

  [[nodiscard]] int64_t most_tokens() const {
    return continuation.empty() ? max_new_tokens : std::ssize(continuation);
  }
};

// A turn of a dialogue after its first.
struct LaterTurn {
  // All that comes between the last prompt, or the model's own last answer, and this turn's answer.
  Tokens prompt;
  int64_t closing = 0;  // how many of its first tokens end the turn before
  Decoding decoding{};
  std::vector<int32_t> evidence{};  // see Request
};

// One question on a context, or one dialogue, for any number of cells.
struct Request {
  // It is appended after the context is compressed. Under the protocol whole_prompt it is empty,
  // and the first token of the answer comes from the prefill.
  Tokens question;
  std::vector<Cell> cells;
  Decoding decoding{};
  std::vector<int32_t> evidence{};  // the positions of the context that hold the answer
  // Swaps the evidence back into each kept set, for the entries that the press values least.
  bool restore_evidence = false;

  std::vector<LaterTurn> later_turns{};
  // Whether each answer stays in the dialogue, without a final stop id. If not, it is discarded.
  bool keeps_answers = false;
  bool recompress = false;  // The press cuts back to its budget before each later turn.

  [[nodiscard]] int64_t turns() const { return 1 + std::ssize(later_turns); }
  [[nodiscard]] const Decoding& decoding_of(int64_t turn) const {
    return turn == 0 ? decoding : later_turns[turn - 1].decoding;
  }
  // At most this many tokens follow the context.
  [[nodiscard]] int64_t planned_tokens() const {
    int64_t history = std::ssize(question);
    int64_t answer = decoding.most_tokens();
    int64_t most = history + answer;
    for (const LaterTurn& turn : later_turns) {
      history += (keeps_answers ? answer : 0) + std::ssize(turn.prompt);
      answer = turn.decoding.most_tokens();
      most = std::max(most, history + answer);
    }
    return most;
  }
};

struct CacheBytes {
  int64_t compressed = 0;  // after the context is compressed
  int64_t peak = 0;
  int64_t held = 0;  // the most at any moment after the prefill
  int64_t final = 0;
  int64_t full = 0;    // the context uncompressed
  int64_t read = 0;    // by a step of the answer, on average
  int64_t summed = 0;  // what was held, summed over the tokens of the answer
  int64_t state = 0;   // of recurrent layers; no other figure includes it
};

using TopLogits = std::vector<std::pair<Token, float>>;                // the ten best, best first
using KeptPositions = std::vector<std::vector<std::vector<int32_t>>>;  // by layer and cache head

// One cell's answer to one turn of a request.
struct Outcome {
  int64_t turn = 0;
  std::string error;                   // If there is one, nothing below is set.
  Tokens tokens;                       // a final stop id included
  std::string finish_reason;           // eos, stop, length or continuation
  double negative_log_likelihood = 0;  // summed over the continuation
  double measured_ratio = 0;
  bool evicted_while_decoding = false;
  std::string kept_hash;
  CacheBytes bytes;
  std::map<std::string, double> metrics;                     // such as kl and evidence_kept
  std::map<std::string, std::vector<double>> layer_metrics;  // such as kept_share
  // They quote no number of the sample, so that equal warnings can be counted.
  std::vector<std::string> warnings;
  double decode_seconds = 0;  // from the first new token to the last, shared with its batch

  // These are set only with EngineOptions::details.
  TopLogits first_logits;
  TopLogits last_logits;
  KeptPositions kept;        // after the context is compressed
  KeptPositions final_kept;  // when the answer ended, question and answer included

  // Adds those that it does not have yet.
  void warn(std::span<const std::string> more) {
    for (const std::string& warning : more) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    }
  }
};

// One context, which is prefilled once for all its requests.
struct Job {
  Tokens context;
  std::vector<Request> requests;
  // It is called once for each cell and turn of each request, as soon as that answer is finished.
  std::function<void(size_t request, size_t cell, Outcome outcome)> on_outcome;
  int64_t question_tokens = 0;  // how many of the context's last tokens are the question
  // Ascending positions of the context that a press keeps if it has Parts::protects.
  std::vector<int32_t> protected_positions{};
};

}  // namespace kvbench::engine

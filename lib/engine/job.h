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

// One question on a context, for any number of cells.
struct Request {
  // It is appended after the context is compressed. Under the protocol whole_prompt it is empty,
  // and the first token of the answer comes from the prefill.
  Tokens question;
  std::vector<Cell> cells;
  Decoding decoding{};
  std::vector<int32_t> evidence{};  // the positions of the context that hold the answer
  // Swaps the evidence back into each kept set, for the entries that the press values least.
  bool restore_evidence = false;

  // At most this many tokens follow the context.
  [[nodiscard]] int64_t planned_tokens() const {
    return std::ssize(question) + decoding.most_tokens();
  }
};

struct CacheBytes {
  int64_t compressed = 0;  // after the context is compressed
  int64_t peak = 0;
  int64_t final = 0;
  int64_t full = 0;  // the context uncompressed
};

using TopLogits = std::vector<std::pair<Token, float>>;                // the ten best, best first
using KeptPositions = std::vector<std::vector<std::vector<int32_t>>>;  // by layer and cache head

// One cell's answer to one request.
struct Outcome {
  std::string error;                   // If there is one, nothing else is set.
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
  // It is called once for each cell of each request, as soon as that answer is finished.
  std::function<void(size_t request, size_t cell, Outcome outcome)> on_outcome;
  int64_t question_tokens = 0;  // how many of the context's last tokens are the question
};

}  // namespace kvbench::engine

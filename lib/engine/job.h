#pragma once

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

// One question on a context.
struct Request {
  // Fed after the context is compressed. If there is none (the protocol whole_prompt), the first
  // token of the answer comes from the prefill.
  Tokens question;
  std::vector<Cell> cells;
  int64_t max_new_tokens = 1;
  bool ignore_eos = false;
  std::function<bool(std::span<const Token>)> stop{};  // given the answer so far; may be empty
  uint64_t sampling_seed = 0;
  // If given, these tokens are fed in place of an answer, and their likelihood is measured.
  Tokens continuation{};
  std::vector<int32_t> evidence{};  // the context's positions that hold the answer
  // Swaps the evidence back into each kept set, for the entries that the press values least.
  bool restore_evidence = false;
  // The context's last tokens, if the question is among them. The same for all queries of a job.
  int64_t visible_question = 0;
  Tokens barred_first{};  // the answer starts with none of these
};

struct CacheBytes {
  int64_t compressed = 0;  // after the context is compressed
  int64_t peak = 0;
  int64_t final = 0;
  int64_t full = 0;  // the context uncompressed
};

using TopLogits = std::vector<std::pair<Token, float>>;                // the ten best, best first
using KeptPositions = std::vector<std::vector<std::vector<int32_t>>>;  // by layer and cache head

// One cell's answer to one query.
struct Outcome {
  std::string error;                   // if there is one, nothing else is set
  Tokens tokens;                       // a final stop id included
  std::string finish_reason;           // eos, stop, length or continuation
  double negative_log_likelihood = 0;  // summed over the continuation
  double measured_ratio = 0;
  bool evicted_while_decoding = false;
  std::string kept_hash;
  CacheBytes bytes;
  std::map<std::string, double> metrics;  // kl, top1_flips, attention_loss, evidence_kept
  std::map<std::string, std::vector<double>> layer_metrics;  // lazy_mass, kept_share
  std::vector<std::string> warnings;                         // free of the sample's own numbers
  double decode_seconds = 0;  // from the first new token to the last, shared with its batch

  // Only with EngineOptions::details.
  TopLogits first_logits;
  TopLogits last_logits;
  KeptPositions kept;        // after the context is compressed
  KeptPositions final_kept;  // when the answer ended, question and answer included
};

// One context, prefilled once for all its queries.
struct Job {
  Tokens context;
  std::vector<Request> queries;
  // Called once for each cell of each query, as soon as it is finished, with their indices.
  std::function<void(size_t query, size_t cell, Outcome outcome)> on_outcome;
};

}  // namespace kvbench::engine

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "engine/job.h"

namespace kvbench::run {

struct ExplainOptions {
  std::filesystem::path folder;
  std::string sample;
  std::string cell;
  int64_t turn = 0;
  // These are needed only if the folder has the sample under several tasks or protocols.
  std::optional<std::string> task;
  std::optional<std::string> protocol;
  // This is called for each script or bundle that is new to the user; see trust.h.
  std::function<void(const std::filesystem::path&)> approve;
};

struct ScoredAnswer {
  std::string text;
  double score = 0;
};

// One turn as the uncompressed model saw and answered it.
struct ExplainedTurn {
  Tokens prompt;  // what came after the context or the turn before
  Tokens answer;
  engine::TopLogits first_logits;
};

// What a cell dropped of a sample, and what that did to the answer.
struct Explanation {
  std::string question;
  std::vector<std::string> answers;
  std::vector<std::string> pieces;    // the bytes of each token of the context
  std::vector<size_t> layers;         // those that presses see
  std::vector<double> kept_share;     // for each token, of all heads in those layers
  std::vector<int32_t> evidence;      // positions
  std::vector<double> evidence_kept;  // for each of `layers`; empty without evidence
  ScoredAnswer uncompressed;
  ScoredAnswer pressed;
  std::optional<ScoredAnswer> restored;  // with the evidence put back, if there is any
  Tokens context;
  std::vector<ExplainedTurn> turns;  // those on the same cache, up to the one that is explained
  std::vector<std::string> warnings;
};

// Runs the recorded sample again, by the folder's own config. Throws InputError if the folder lacks
// it, or if the model or the data have changed since.
Explanation explain(const ExplainOptions& options);

std::string to_text(const Explanation& explanation);
Json to_json(const Explanation& explanation);

}  // namespace kvbench::run

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/tokens.h"

namespace kvbench::tasks {

// What identifies a sample. It is known without generating the sample.
struct SampleKey {
  std::string id;          // unique in its task and stable: "niah_single_1-4096-7"
  std::string context_id;  // equal for the samples that share a context
  std::string subtask;
  int64_t context_length = 0;  // as the config asked; 0 if the task has no such parameter

  bool operator==(const SampleKey&) const = default;
};

struct Sample {
  SampleKey key;
  std::string context;
  std::string question;
  std::string answer_prefix;
  std::vector<std::string> answers;
  std::vector<std::string> classes;  // the labels of a classification task
  // Pieces of the context that hold the answer. Every occurrence of a piece counts.
  std::vector<std::string> evidence;
  int64_t max_new_tokens = 1;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  bool forbids_empty_answer = false;  // the first token may be neither a newline nor an end token
  std::map<std::string, double> metrics;  // numbers for the record, such as depth

  // A sample with a continuation has no text and no framing: its context is these tokens, BOS
  // included, and the likelihood of the continuation is measured in place of an answer.
  Tokens context_tokens;
  Tokens continuation;

  std::optional<std::string> system;          // It overrides the config's system turn.
  std::vector<std::string> protected_pieces;  // of the context, which the press `protect` keeps
  // What the assistant is taken to have answered, under gold history.
  std::optional<std::string> gold_reply;
  // The rest of a dialogue. Each turn has this sample's key and no context, and is scored by
  // itself.
  std::vector<Sample> later_turns;

  bool operator==(const Sample&) const = default;
};

}  // namespace kvbench::tasks

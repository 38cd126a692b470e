#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/job.h"
#include "tasks/sample.h"
#include "text/chat.h"

// A sample as the engine is asked it, and what the engine's answer means.
namespace kvbench::run {

// One sample under one protocol.
struct Trial {
  std::shared_ptr<const tasks::Sample> sample;  // without the text of its context
  text::Prompt prompt;
  bool is_framed = false;               // the sample's own text holds the chat template
  std::vector<std::string> warnings{};  // about its framing
  uint64_t context_hash = 0;            // of the text of its context

  // The most tokens that follow the prompt.
  [[nodiscard]] int64_t answer_length() const;
  // How many positions it takes to the end of the longest answer, whose last token is never fed.
  [[nodiscard]] int64_t positions() const;
};

// If the answer would pass the model's limit, cuts as much more of the context as the options
// allow.
Trial ask_within_limit(const text::FramedContext& context,
                       std::shared_ptr<const tasks::Sample> sample, text::PromptOptions options,
                       int64_t context_limit);

// Whether the cell renumbers positions, and holds few enough to stay within the limit.
bool can_pass_limit(const engine::Cell& cell, const Trial& trial, int64_t context_limit);
// Says what the trial needs and what the model has.
std::string describe_overflow(const Trial& trial, int64_t context_limit);

// A query without cells. It refers to the tokenizer.
engine::Request make_query(const Trial& trial, const text::Tokenizer& tokenizer);

// The text of the tokens, with any thinking trace, up to the first stop text outside of that.
std::string answer_text(const Tokens& tokens, const Trial& trial, const text::Tokenizer& tokenizer);

// The outcome's own warnings, and those that follow from the trial and the cell.
std::vector<std::string> answer_warnings(const Trial& trial, const engine::Cell& cell,
                                         const engine::Outcome& outcome);

}  // namespace kvbench::run

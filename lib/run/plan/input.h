#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tasks/sample.h"
#include "text/chat.h"

// Turns a sample into a request for the engine, and the engine's outcome into an answer.
namespace kvbench::run {

// One sample, tokenized under one protocol.
struct SampleInput {
  std::shared_ptr<const tasks::Sample> sample;  // without the text of its context
  text::Prompt prompt;
  bool is_framed = false;               // the sample's own text holds the chat template
  std::vector<std::string> warnings{};  // about its framing
  uint64_t context_hash = 0;            // of the text of its context

  // The most tokens that follow the prompt.
  [[nodiscard]] int64_t answer_length() const;
  // The positions that prompt and longest answer take. The answer's last token needs none.
  [[nodiscard]] int64_t positions() const;
  [[nodiscard]] engine::Job job(std::vector<engine::Request> requests = {}) const {
    return {.context = prompt.context,
            .requests = std::move(requests),
            .question_tokens = prompt.visible_question};
  }
};

// If the answer would pass the model's limit, cuts as much more of the context as the options
// allow.
SampleInput ask_within_limit(const text::FramedContext& context,
                             std::shared_ptr<const tasks::Sample> sample,
                             text::PromptOptions options, int64_t context_limit);

// Whether the cell renumbers positions, and holds few enough to stay within the limit.
bool can_pass_limit(const engine::Cell& cell, const SampleInput& input, int64_t context_limit);
// Says how many positions the input needs, and how many the model has.
std::string describe_overflow(const SampleInput& input, int64_t context_limit);

// Makes a request without cells. The tokenizer must outlive it.
engine::Request make_request(const SampleInput& input, const text::Tokenizer& tokenizer);

// Runs one job to its end. The outcomes are in the order of its requests, and of their cells.
std::vector<engine::Outcome> answer_job(const model::Model& model,
                                        const engine::EngineOptions& options, engine::Job job);

// Decodes the tokens, with any thinking trace, up to the first stop text outside that trace.
std::string answer_text(const Tokens& tokens, const SampleInput& input,
                        const text::Tokenizer& tokenizer);

// Gives the outcome's own warnings, and those that follow from the input and the cell.
std::vector<std::string> answer_warnings(const SampleInput& input, const engine::Cell& cell,
                                         const engine::Outcome& outcome);

}  // namespace kvbench::run

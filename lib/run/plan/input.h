#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tasks/sample.h"
#include "text/chat.h"

// Turns a sample into a request for the engine, and the engine's outcome into an answer.
namespace kvbench::run {

// One sample, tokenized under one protocol. In a dialogue it is one turn, with those that follow it
// on the same cache.
struct SampleInput {
  std::shared_ptr<const tasks::Sample> sample;  // without the text of its context
  text::Prompt prompt;
  bool is_framed = false;               // the sample's own text holds the chat template
  std::vector<std::string> warnings{};  // about its framing
  uint64_t context_hash = 0;            // of the text of its context
  bool as_rendered = false;             // see text::PromptOptions
  int64_t turn = 0;
  bool is_scored = true;  // A turn without a gold answer is asked, but has no record.
  // Of these, only the sample, the prompt, the warnings, `turn` and `is_scored` are set.
  std::vector<SampleInput> later_turns{};
  bool keeps_answers = false;  // the model's own answers stay in the dialogue

  [[nodiscard]] size_t turns() const { return 1 + later_turns.size(); }
  // This turn or a later one, counted as an engine::Outcome counts it.
  [[nodiscard]] const SampleInput& at(size_t index) const {
    return index == 0 ? *this : later_turns.at(index - 1);
  }
  // The most tokens that follow this turn's prompt.
  [[nodiscard]] int64_t answer_length() const;
  // The positions that all turns take with their longest answers. The last token needs none.
  [[nodiscard]] int64_t positions() const;
  [[nodiscard]] engine::Job job(std::vector<engine::Request> requests = {}) const {
    return {.context = prompt.context,
            .requests = std::move(requests),
            .question_tokens = prompt.visible_question,
            .protected_positions = prompt.protected_positions};
  }
};

using Turns = std::vector<std::shared_ptr<const tasks::Sample>>;

// If an answer would pass the model's limit, cuts as much more of the context as the options allow.
SampleInput ask_within_limit(const text::FramedContext& context, const Turns& turns,
                             bool keeps_answers, text::PromptOptions options,
                             int64_t context_limit);

// Whether the cell renumbers positions, and holds few enough to stay within the limit.
bool can_pass_limit(const engine::Cell& cell, const SampleInput& input, int64_t context_limit);
// Says how many positions the input needs, and how many the model has.
std::string describe_overflow(const SampleInput& input, int64_t context_limit);

// Makes a request without cells. The tokenizer must outlive it.
engine::Request make_request(const SampleInput& input, const text::Tokenizer& tokenizer);

// Runs one job to its end. The outcomes are ordered by request, then by cell, then by turn.
std::vector<engine::Outcome> answer_job(const model::Model& model,
                                        const engine::EngineOptions& options, engine::Job job);

// Decodes the tokens, with any thinking trace, up to the first stop text outside that trace.
std::string answer_text(const Tokens& tokens, const SampleInput& input,
                        const text::Tokenizer& tokenizer);

// Whether the answer ends with three or more copies of one run of tokens, which together have at
// least 32 tokens.
bool ends_in_loop(std::span<const Token> answer);

// Gives the outcome's own warnings, and those that follow from the cell and the turn of the input.
std::vector<std::string> answer_warnings(const SampleInput& input, const engine::Cell& cell,
                                         const engine::Outcome& outcome);

}  // namespace kvbench::run

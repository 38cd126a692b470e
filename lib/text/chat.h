#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tokens.h"
#include "text/tokenizer.h"

// From a sample's text to the tokens that the model is given.
namespace kvbench::text {

// The text around one user turn.
struct Framing {
  std::string head;
  std::string tail;        // ends the turn and opens the answer
  bool trims = false;      // the template drops the whitespace that starts a turn
  bool trims_end = false;  // the template drops the whitespace that ends a turn
};

// A model's framings, rendered when it was exported.
struct ChatFormat {
  Framing plain;                // the BOS text, and a newline
  std::optional<Framing> chat;  // absent if the model has no chat template
  std::optional<Framing> thinking;

  // A model without a template always gets the plain framing.
  [[nodiscard]] const Framing& select(bool chat_template, bool with_thinking) const;
};

// What is compressed along with the context: nothing, the question, or the rest of the prompt.
enum class Protocol : uint8_t { kQuestionHidden, kQuestionVisible, kWholePrompt };
// Which part of an overlong context is cut. With kError, such a context is refused.
enum class Truncation : uint8_t { kEnd, kMiddle, kError };

// The names that configs use, in the order of the enumerators. Parsing throws InputError.
const std::vector<std::string>& protocol_names();
const std::vector<std::string>& truncation_names();
Protocol parse_protocol(std::string_view name);
Truncation parse_truncation(std::string_view name);

struct PromptOptions {
  Protocol protocol = Protocol::kQuestionHidden;
  int64_t max_context_tokens = 0;  // bounds Prompt::context, whatever it holds; 0 for no bound
  Truncation truncation = Truncation::kEnd;
};

struct Question {
  std::string text;
  std::string answer_prefix;
  std::vector<std::string> evidence{};  // pieces of the context to locate
};

struct Prompt {
  Tokens context;   // prefilled and compressed; never empty
  Tokens question;  // run after compression; empty exactly under kWholePrompt
  int64_t visible_question =
      0;  // how many tokens at the end of `context` are not the context's own
  int64_t tokens_cut = 0;
  bool has_special_text = false;  // the user's text spelled a special token, and got its id
  bool in_trace = false;          // the prompt ends inside an open thinking trace
  // Ascending positions in `context` of every occurrence of the evidence, less what was cut.
  std::vector<int32_t> evidence;
};

// A context, framed and tokenised once for all the questions on it. Text is valid UTF-8, and the
// tokenizer outlives this object.
class FramedContext {
 public:
  FramedContext(const Tokenizer& tokenizer, Framing framing, std::string_view context);

  // Only the context is ever cut. Throws InputError if it is too long under kError, if the bound
  // leaves no room for it, or if there is no token to prefill.
  [[nodiscard]] Prompt ask(const Question& question, const PromptOptions& options = {}) const;

  // The framing's head and the context, uncut.
  [[nodiscard]] const Tokens& tokens() const { return tokens_; }

 private:
  const Tokenizer* tokenizer_;
  Framing framing_;
  std::string context_;
  Tokens tokens_;
};

// The tokens that a framing adds to a prompt.
int64_t framing_overhead(const Tokenizer& tokenizer, const Framing& framing);

}  // namespace kvbench::text

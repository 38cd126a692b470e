#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tokens.h"
#include "text/framing.h"
#include "text/tokenizer.h"

// From a sample's text to the tokens that the model is given.
namespace kvbench::text {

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
  // Keeps the ids as close to those of the rendered template as the protocol allows. Otherwise the
  // first question is neither trimmed nor encoded as part of a longer text, as in kvpress.
  bool as_rendered = false;
  std::vector<std::string> protected_pieces{};  // of the context or the system turn
};

struct Question {
  std::string text;
  std::string answer_prefix;
  std::vector<std::string> evidence{};  // pieces of the context or the system turn to locate
  // What is taken to follow the answer prefix when the dialogue goes on. If it is absent, the
  // model's own answer does.
  std::optional<std::string> reply{};
};

// The prompt of a later turn has no context. Its question holds all that comes between the last
// prompt, or the model's own last answer, and its answer.
struct Prompt {
  Tokens context;   // prefilled and compressed; never empty
  Tokens question;  // run after compression; empty exactly under kWholePrompt
  // How many tokens at the end of `context` are not the context's own.
  int64_t visible_question = 0;
  int64_t closing = 0;  // how many tokens at the start of `question` end the turn before
  int64_t tokens_cut = 0;
  bool has_special_text = false;   // the user's text spelled a special token, and got its id
  bool has_doubled_start = false;  // the user's text repeats the framing's start token
  bool in_trace = false;           // the prompt ends inside an open thinking trace
  // Ascending positions in `context` of every occurrence of the evidence, less what was cut.
  std::vector<int32_t> evidence;
  // The same of the protected pieces, and of the system turn with all that precedes the context.
  std::vector<int32_t> protected_positions;
};

// A context, framed and tokenised once for all the questions on it. Text is valid UTF-8, and the
// tokenizer outlives this object.
class FramedContext {
 public:
  // Throws InputError if there is a system turn and the template refuses it.
  FramedContext(const Tokenizer& tokenizer, const Framing& framing, std::string_view context,
                const std::optional<std::string>& system = {});

  // Only the context is ever cut. Throws InputError if it is too long under kError, if the bound
  // leaves no room for it, if there is no token to prefill, or if a protected piece is absent.
  [[nodiscard]] Prompt ask(const Question& question, const PromptOptions& options = {}) const;
  // Gives a prompt for each turn. It also throws if the template cannot frame a dialogue.
  [[nodiscard]] std::vector<Prompt> ask_in_turn(std::span<const Question> turns,
                                                const PromptOptions& options) const;

  // The framing's head, any system turn and the context, uncut.
  [[nodiscard]] const Tokens& tokens() const { return tokens_; }

 private:
  [[nodiscard]] Prompt first_prompt(const Question& question, const PromptOptions& options) const;
  void locate(std::span<const Question> turns, const PromptOptions& options, const Tokens& unasked,
              std::span<Prompt> prompts) const;

  const Tokenizer* tokenizer_;
  Framing framing_;
  Framing first_;  // of the first user turn, with the system turn in its head
  bool has_system_;
  std::string context_;
  Tokens tokens_;
};

// The tokens that a framing adds to a prompt.
int64_t framing_overhead(const Tokenizer& tokenizer, const Framing& framing);

}  // namespace kvbench::text

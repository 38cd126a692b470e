#include "text/chat.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/errors.h"
#include "base/suggest.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

template <typename Enum>
Enum parse_name(std::string_view kind, std::string_view name,
                const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw InputError("{}", unknown_name(kind, name, names));
  return static_cast<Enum>(found - names.begin());
}

// The text as the template leaves it at the start of a turn.
std::string_view opening(const Framing& framing, std::string_view text) {
  return framing.trims ? trim_start(text, is_whitespace) : text;
}

// The text as the template leaves it when it is the whole turn.
std::string_view whole_turn(const Framing& framing, std::string_view text) {
  text = opening(framing, text);
  return framing.trims_end ? trim_end(text, is_whitespace) : text;
}

// Encodes a whole prompt as a script with transformers would. A rendered chat is encoded as one
// text. Plain text is encoded by itself, so that it starts a word, and BOS is then put before it.
Tokens encode_whole(const Tokenizer& tokenizer, const Framing& framing, const std::string& text) {
  Tokens tokens = tokenizer.encode(framing.head);
  const bool is_plain =
      tokens.size() == 1 && tokenizer.is_special(tokens[0]) && trim(framing.tail).empty();
  if (!is_plain) return tokenizer.encode(framing.head + text);
  std::ranges::copy(tokenizer.encode(text), std::back_inserter(tokens));
  return tokens;
}

int64_t count_special(const Tokenizer& tokenizer, const Tokens& tokens) {
  return std::ranges::count_if(tokens, [&](Token token) { return tokenizer.is_special(token); });
}

// The text of tokens as the tokenizer normalised it, and the offset at which each token ends.
struct Spelling {
  std::string text;
  std::vector<size_t> ends;

  Spelling(const Tokenizer& tokenizer, const Tokens& tokens) {
    ends.reserve(tokens.size());
    for (const Token token : tokens) ends.push_back((text += tokenizer.piece(token)).size());
  }

  [[nodiscard]] int32_t token_at(size_t offset) const {
    return static_cast<int32_t>(std::ranges::upper_bound(ends, offset) - ends.begin());
  }
};

// The positions in `prompt` of the tokens that overlap a piece. The prompt's text starts with that
// of `context`, and only the part of it after `head` is searched.
std::vector<int32_t> locate(const Tokenizer& tokenizer, const Tokens& head, const Tokens& prompt,
                            const Tokens& context, const std::vector<std::string>& pieces) {
  if (pieces.empty()) return {};
  Spelling whole(tokenizer, prompt);
  whole.text.resize(std::min(whole.text.size(), Spelling(tokenizer, context).text.size()));
  const size_t body = Spelling(tokenizer, head).text.size();
  std::vector<int32_t> positions;
  for (const std::string& piece : pieces) {
    const std::string wanted(trim(Spelling(tokenizer, tokenizer.encode(piece)).text));
    if (wanted.empty()) continue;
    for (size_t at = whole.text.find(wanted, body); at != std::string::npos;
         at = whole.text.find(wanted, at + wanted.size())) {
      const int32_t last = whole.token_at(at + wanted.size() - 1);
      for (int32_t token = whole.token_at(at); token <= last; ++token) positions.push_back(token);
    }
  }
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return positions;
}

// Shortens prompt.context to max_context_tokens, and never cuts its last `spared` tokens.
void truncate(Prompt& prompt, int64_t spared, const PromptOptions& options) {
  const int64_t limit = options.max_context_tokens;
  const int64_t length = std::ssize(prompt.context);
  if (limit <= 0 || length <= limit) return;
  if (options.truncation == Truncation::kError) {
    throw InputError(
        R"(the context has {} tokens, over the limit of {}; set "truncation" to "end" or "middle")"
        " to cut it",
        length, limit);
  }
  if (spared >= limit) {
    throw InputError("the question takes {} tokens, which leaves no context within the limit of {}",
                     spared, limit);
  }
  const int64_t back =
      options.truncation == Truncation::kMiddle ? std::max(spared, limit / 2) : spared;
  const int64_t cut_begin = limit - back;
  const int64_t cut_end = length - back;
  prompt.tokens_cut = length - limit;
  prompt.context.erase(prompt.context.begin() + cut_begin, prompt.context.begin() + cut_end);
  std::erase_if(prompt.evidence, [&](int32_t at) { return at >= cut_begin && at < cut_end; });
  for (int32_t& at : prompt.evidence) {
    if (at >= cut_end) at -= static_cast<int32_t>(prompt.tokens_cut);
  }
}

}  // namespace

const Framing& ChatFormat::select(bool chat_template, bool with_thinking) const {
  if (!chat_template || !chat) return plain;
  return with_thinking && thinking ? *thinking : *chat;
}

const std::vector<std::string>& protocol_names() {
  static const std::vector<std::string> names{"question_hidden", "question_visible",
                                              "whole_prompt"};
  return names;
}

const std::vector<std::string>& truncation_names() {
  static const std::vector<std::string> names{"end", "middle", "error"};
  return names;
}

Protocol parse_protocol(std::string_view name) {
  return parse_name<Protocol>("protocol", name, protocol_names());
}

Truncation parse_truncation(std::string_view name) {
  return parse_name<Truncation>("truncation", name, truncation_names());
}

FramedContext::FramedContext(const Tokenizer& tokenizer, Framing framing, std::string_view context)
    : tokenizer_(&tokenizer),
      framing_(std::move(framing)),
      context_(opening(framing_, context)),
      tokens_(tokenizer.encode(framing_.head + context_)) {}

Prompt FramedContext::ask(const Question& question, const PromptOptions& options) const {
  const Tokenizer& tokenizer = *tokenizer_;
  const std::string closing = framing_.tail +
                              std::string(trace_end_before(framing_.tail, question.answer_prefix)) +
                              question.answer_prefix;
  const Tokens head = tokenizer.encode(framing_.head);
  Prompt prompt;
  prompt.in_trace = leaves_trace_open(closing);
  const bool is_whole = options.protocol == Protocol::kWholePrompt;
  if (is_whole) {
    const std::string turn = context_ + question.text;
    prompt.context =
        encode_whole(tokenizer, framing_, std::string(whole_turn(framing_, turn)) + closing);
  } else if (options.protocol == Protocol::kQuestionVisible) {
    // As one text, so a token may span the end of the context and the start of the question.
    const std::string turn = context_ + question.text;
    prompt.context = tokenizer.encode(framing_.head + std::string(opening(framing_, turn)));
    prompt.question = tokenizer.encode(closing);
  } else {
    prompt.context = tokens_;
    prompt.question = tokenizer.encode(question.text + closing);
  }
  if (prompt.question.empty() && !is_whole) {
    throw InputError("the question and its framing have no tokens");
  }
  prompt.has_special_text =
      count_special(tokenizer, prompt.context) + count_special(tokenizer, prompt.question) >
      count_special(tokenizer, head) + count_special(tokenizer, tokenizer.encode(framing_.tail));
  if (prompt.context.empty()) {
    throw InputError("the context is empty, and the model has no start token to stand for it");
  }
  const Tokens unasked = is_whole ? encode_whole(tokenizer, framing_, context_) : tokens_;
  prompt.evidence = locate(tokenizer, head, prompt.context, unasked, question.evidence);
  const auto question_start = std::ranges::mismatch(prompt.context, unasked).in1;
  prompt.visible_question = prompt.context.end() - question_start;
  truncate(prompt, prompt.visible_question, options);
  return prompt;
}

int64_t framing_overhead(const Tokenizer& tokenizer, const Framing& framing) {
  return std::ssize(tokenizer.encode(framing.head)) + std::ssize(tokenizer.encode(framing.tail));
}

}  // namespace kvbench::text

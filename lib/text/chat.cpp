#include "text/chat.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "text/locator.h"

namespace kvbench::text {
namespace {

template <typename Enum>
Enum parse_name(std::string_view kind, std::string_view name,
                const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw InputError("{}", unknown_name(kind, name, names));
  return static_cast<Enum>(found - names.begin());
}

// The text as the template leaves it when it is the whole turn.
std::string whole_turn(const Framing& framing, std::string_view text) {
  return std::string(trim_ends(text, framing.trims, framing.trims_end));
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

// Encodes a text that continues `before`. Encoded alone, it might get the space that sentencepiece
// puts at the start of a text. If a token would span the two, a newline stands in for `before`.
Tokens encode_after(const Tokenizer& tokenizer, std::string_view before, const std::string& text) {
  constexpr size_t kEnoughBytes = 256;
  if (before.size() > kEnoughBytes) {
    before.remove_prefix(before.size() - kEnoughBytes);
    while ((static_cast<unsigned char>(before.front()) & 0xc0U) == 0x80U) before.remove_prefix(1);
  }
  for (const std::string& anchor : {std::string(before), std::string("\n")}) {
    const Tokens start = tokenizer.encode(anchor);
    const Tokens both = tokenizer.encode(anchor + text);
    const auto [left, rest] = std::ranges::mismatch(start, both);
    if (left == start.end()) return {rest, both.end()};
  }
  return tokenizer.encode(text);
}

int64_t count_special(const Tokenizer& tokenizer, const Tokens& tokens) {
  return std::ranges::count_if(tokens, [&](Token token) { return tokenizer.is_special(token); });
}

// The text from the end of the user's turn to the end of the answer prefix.
std::string answer_opening(const Framing& framing, std::string_view prefix, bool as_rendered) {
  std::string text = framing.tail;
  // gpt-oss names a channel before each message, and an answer prefix cannot do without that.
  if (framing.reply && !prefix.empty() &&
      (as_rendered || framing.reply->opening.ends_with("<|message|>"))) {
    text += framing.reply->opening;
    prefix = trim_ends(prefix, framing.reply->trims, /*end=*/false);
  }
  text += trace_end_before(text, prefix);
  return text.append(prefix);
}

// The text that a given reply adds to the prompt that it answers, which ends with `opened`.
std::string reply_text(const ReplyFraming& around, const Question& turn,
                       const std::string& opened) {
  const bool is_whole = turn.answer_prefix.empty();
  std::string_view reply = *turn.reply;
  if (around.drops_trace && contains(reply, kTraceClosing)) reply = answer_in(reply);
  std::string text = is_whole ? around.opening : "";
  if (!contains(reply, kTraceClosing)) text += trace_end_before(opened + text, "any");
  return text.append(trim_ends(reply, is_whole && around.trims, around.trims_end));
}

Prompt later_prompt(const Tokenizer& tokenizer, const Framing& framing, const Question& last,
                    const Question& question) {
  if (!framing.reply) throw InputError("it is a dialogue, but {}", framing.why_no_reply);
  const std::string opened = answer_opening(framing, last.answer_prefix, /*as_rendered=*/true);
  // Nothing is known of how the model's own answer ends.
  const std::string before = last.reply && !opened.empty() ? opened : "\n";
  const std::string reply = last.reply ? reply_text(*framing.reply, last, opened) : "";
  const std::string between = reply + framing.reply->closing;
  const std::string opening = answer_opening(framing, question.answer_prefix, /*as_rendered=*/true);
  Prompt prompt;
  Tokens& tokens = prompt.question;
  tokens = encode_after(tokenizer, before, between + whole_turn(framing, question.text) + opening);
  if (tokens.empty()) throw InputError("a later turn and its framing have no tokens");

  // The turn before ends with the first special token after its reply, if there is one.
  const auto end_of = [&](const std::string& start) {
    const Tokens start_tokens = encode_after(tokenizer, before, start);
    return std::ranges::mismatch(tokens, start_tokens).in1;
  };
  const auto reply_end = end_of(reply);
  const auto question_start = std::max(reply_end, end_of(between));
  const auto turn_end = std::find_if(reply_end, question_start,
                                     [&](Token token) { return tokenizer.is_special(token); });
  prompt.closing =
      std::min(std::ssize(tokens) - 1,
               (turn_end == question_start ? reply_end : turn_end + 1) - tokens.begin());
  prompt.in_trace = leaves_trace_open(opening);
  const std::string written = last.reply.value_or("") + question.text + question.answer_prefix;
  prompt.has_special_text = count_special(tokenizer, tokenizer.encode(written)) > 0;
  return prompt;
}

// Shortens the first prompt's context to max_context_tokens. It cuts neither the first
// `system_tokens` nor the question, and it moves the positions that all prompts hold.
void truncate(std::span<Prompt> prompts, int64_t system_tokens, const PromptOptions& options) {
  Prompt& first = prompts.front();
  const int64_t spared = first.visible_question;
  const int64_t limit = options.max_context_tokens;
  const int64_t length = std::ssize(first.context);
  if (limit <= 0 || length <= limit) return;
  if (options.truncation == Truncation::kError) {
    throw InputError(
        R"(the context has {} tokens, over the limit of {}; set "truncation" to "end" or "middle")"
        " to cut it",
        length, limit);
  }
  if (system_tokens + spared >= limit) {
    const char* what = "the question takes";
    if (system_tokens > 0) {
      what = spared > 0 ? "the system turn and the question take" : "the system turn takes";
    }
    throw InputError("{} {} tokens, which leaves no context within the limit of {}", what,
                     system_tokens + spared, limit);
  }
  const int64_t back = options.truncation == Truncation::kMiddle
                           ? std::clamp(limit / 2, spared, limit - system_tokens)
                           : spared;
  const int64_t cut_begin = limit - back;
  const int64_t cut_end = length - back;
  first.tokens_cut = length - limit;
  first.context.erase(first.context.begin() + cut_begin, first.context.begin() + cut_end);
  const auto follow_cut = [&](std::vector<int32_t>& positions) {
    std::erase_if(positions, [&](int32_t at) { return at >= cut_begin && at < cut_end; });
    for (int32_t& at : positions) {
      if (at >= cut_end) at -= static_cast<int32_t>(first.tokens_cut);
    }
  };
  follow_cut(first.protected_positions);
  for (Prompt& prompt : prompts) follow_cut(prompt.evidence);
}

}  // namespace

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

FramedContext::FramedContext(const Tokenizer& tokenizer, const Framing& framing,
                             std::string_view context, const std::optional<std::string>& system)
    : tokenizer_(&tokenizer),
      framing_(framing),
      first_(system ? with_system_turn(framing, *system) : framing),
      has_system_(system && !system->empty()),
      context_(trim_ends(context, first_.trims, /*end=*/false)),
      tokens_(tokenizer.encode(first_.head + context_)) {}

Prompt FramedContext::ask(const Question& question, const PromptOptions& options) const {
  return std::move(ask_in_turn({&question, 1}, options).front());
}

std::vector<Prompt> FramedContext::ask_in_turn(std::span<const Question> turns,
                                               const PromptOptions& options) const {
  std::vector<Prompt> prompts;
  prompts.reserve(turns.size());
  Prompt& first = prompts.emplace_back(first_prompt(turns.front(), options));
  for (size_t turn = 1; turn < turns.size(); ++turn) {
    prompts.push_back(later_prompt(*tokenizer_, framing_, turns[turn - 1], turns[turn]));
  }
  Tokens unasked = options.protocol == Protocol::kQuestionHidden ? first.context : tokens_;
  if (options.protocol == Protocol::kWholePrompt) {
    unasked = encode_whole(*tokenizer_, first_, context_);
  }
  first.visible_question = first.context.end() - std::ranges::mismatch(first.context, unasked).in1;
  locate(turns, options, unasked, prompts);

  const int64_t system_tokens =
      has_system_ ? std::min(std::ssize(tokenizer_->encode(first_.head)), std::ssize(first.context))
                  : 0;
  std::vector<int32_t>& positions = first.protected_positions;
  std::erase_if(positions, [&](int32_t at) { return at < system_tokens; });
  positions.insert(positions.begin(), system_tokens, 0);
  std::iota(positions.begin(), positions.begin() + system_tokens, 0);
  truncate(prompts, system_tokens, options);
  return prompts;
}

Prompt FramedContext::first_prompt(const Question& question, const PromptOptions& options) const {
  const Tokenizer& tokenizer = *tokenizer_;
  const std::string opening = answer_opening(first_, question.answer_prefix, options.as_rendered);
  const bool is_whole = options.protocol == Protocol::kWholePrompt;
  const std::string turn(trim_ends(context_ + question.text, first_.trims,
                                   first_.trims_end && (is_whole || options.as_rendered)));
  Prompt prompt;
  if (is_whole) {
    prompt.context = encode_whole(tokenizer, first_, turn + opening);
  } else {
    // Under kQuestionVisible, a token may span the end of the context and the start of the
    // question.
    const size_t seen = options.protocol == Protocol::kQuestionVisible
                            ? turn.size()
                            : std::min(context_.size(), turn.size());
    const std::string compressed = first_.head + turn.substr(0, seen);
    prompt.context = seen == context_.size() ? tokens_ : tokenizer.encode(compressed);
    if (options.as_rendered) {
      prompt.question = encode_after(tokenizer, compressed, turn.substr(seen) + opening);
    } else {
      const bool is_hidden = options.protocol == Protocol::kQuestionHidden;
      prompt.question = tokenizer.encode(is_hidden ? question.text + opening : opening);
    }
    if (prompt.question.empty()) {
      throw InputError(
          "the question and its framing have no tokens, so nothing would follow the compression; "
          "use the protocol whole_prompt");
    }
  }
  if (prompt.context.empty()) {
    throw InputError("the context is empty, and the model has no start token to stand for it");
  }
  const Tokens head =
      tokenizer.encode(has_system_ ? first_.system->head + first_.system->tail : first_.head);
  prompt.in_trace = leaves_trace_open(opening);
  prompt.has_special_text =
      count_special(tokenizer, prompt.context) + count_special(tokenizer, prompt.question) >
      count_special(tokenizer, head) + count_special(tokenizer, tokenizer.encode(first_.tail));
  prompt.has_doubled_start = head.size() == 1 && tokenizer.is_special(head[0]) &&
                             prompt.context.size() > 1 && prompt.context[1] == head[0];
  return prompt;
}

// Sets each turn's evidence, and the positions of the protected pieces. `unasked` is the framed
// context without a question.
void FramedContext::locate(std::span<const Question> turns, const PromptOptions& options,
                           const Tokens& unasked, std::span<Prompt> prompts) const {
  const auto has_no_evidence = [](const Question& turn) { return turn.evidence.empty(); };
  if (options.protected_pieces.empty() && std::ranges::all_of(turns, has_no_evidence)) return;
  const Tokenizer& tokenizer = *tokenizer_;
  Locator locator(tokenizer, prompts.front().context);
  locator.search_between(tokenizer.encode(first_.head), unasked);
  if (has_system_) {
    std::string_view through_system = first_.head;
    through_system.remove_suffix(first_.system->tail.size());
    locator.search_between(tokenizer.encode(trim_ends(first_.system->head, false, true)),
                           tokenizer.encode(through_system));
  }
  for (size_t turn = 0; turn < turns.size(); ++turn) {
    prompts[turn].evidence = locator.find(turns[turn].evidence);
  }
  for (const std::string& piece : options.protected_pieces) {
    if (trim(piece).empty() || !locator.find({piece}).empty()) continue;
    throw InputError("the protected piece {} is not in the context", excerpt(Json(piece)));
  }
  prompts.front().protected_positions = locator.find(options.protected_pieces);
}

int64_t framing_overhead(const Tokenizer& tokenizer, const Framing& framing) {
  return std::ssize(tokenizer.encode(framing.head)) + std::ssize(tokenizer.encode(framing.tail));
}

}  // namespace kvbench::text

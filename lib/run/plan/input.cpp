#include "run/plan/input.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>
#include <utility>

#include "base/scan.h"
#include "base/trace.h"
#include "text/traces.h"

namespace kvbench::run {
namespace {

// Where a stop text ends the output, or npos.
size_t end_of_answer(std::string_view output, const tasks::Sample& sample, bool starts_in_trace) {
  // LongBench stops at the newline's own token, so a first token of several newlines goes on.
  const size_t start = sample.forbids_empty_answer ? output.find_first_not_of('\n') : 0;
  if (start == std::string::npos) return start;
  const size_t end = find_stop(output.substr(start), sample.stop, starts_in_trace);
  return end == std::string::npos ? end : start + end;
}

// A ratio is taken of the context alone, but a press that evicts while decoding must fit the answer
// into that budget too.
bool answer_outgrows_budget(const SampleInput& input, const SampleInput& turn,
                            const engine::Cell& cell) {
  if (!cell.press.evicts_while_decoding || !cell.budget.ratio) return false;
  if (!input.sample->continuation.empty()) return false;
  return turn.answer_length() > 2 * cell.budget.capacity(std::ssize(input.prompt.context));
}

// A press may also shrink what it keeps, evict only while decoding, or save only reading.
bool evicted_nothing(const engine::Outcome& outcome) {
  return !outcome.metrics.contains("read_budget") && outcome.measured_ratio <= 0 &&
         !outcome.evicted_while_decoding && outcome.bytes.compressed >= outcome.bytes.full;
}

engine::Decoding decoding_of(const SampleInput& input, const text::Tokenizer& tokenizer) {
  const tasks::Sample& sample = *input.sample;
  engine::Decoding decoding{.max_new_tokens = input.answer_length(),
                            .ignore_eos = sample.ignore_eos};
  if (!sample.continuation.empty()) {
    decoding.continuation.assign(sample.continuation.begin() + 1, sample.continuation.end());
  }
  if (sample.stop.empty()) return decoding;
  // A token has at least one byte, so a new match lies within the last `window` tokens. The margin
  // allows for what a tokenizer drops at the start of a text.
  constexpr size_t kMargin = 8;
  const size_t window = std::ranges::max(sample.stop, {}, &std::string::size).size() + kMargin;
  decoding.stop = [&tokenizer, shared = input.sample, in_trace = input.prompt.in_trace,
                   window](std::span<const Token> answer) {
    const std::string end = tokenizer.decode(answer.last(std::min(window, answer.size())));
    const auto is_at_end = [&](const std::string& stop) { return contains(end, stop); };
    return std::ranges::any_of(shared->stop, is_at_end) &&
           end_of_answer(text::decode_with_trace(tokenizer, answer), *shared, in_trace) !=
               std::string::npos;
  };
  return decoding;
}

}  // namespace

int64_t SampleInput::answer_length() const {
  const Tokens& continuation = sample->continuation;
  return continuation.empty() ? sample->max_new_tokens : std::ssize(continuation) - 1;
}

int64_t SampleInput::positions() const {
  int64_t held = std::ssize(prompt.context);
  int64_t most = 0;
  for (size_t index = 0; index < turns(); ++index) {
    held += std::ssize(at(index).prompt.question);
    most = std::max(most, held + at(index).answer_length() - 1);
    if (keeps_answers) held += at(index).answer_length();
  }
  return most;
}

SampleInput ask_within_limit(const text::FramedContext& context, const Turns& turns,
                             bool keeps_answers, text::PromptOptions options,
                             int64_t context_limit) {
  std::vector<text::Question> questions;
  questions.reserve(turns.size());
  for (const auto& turn : turns) {
    questions.push_back({turn->question, turn->answer_prefix, turn->evidence,
                         keeps_answers ? std::nullopt : turn->gold_reply});
  }
  // With neither a context nor a start token, the question is all that there is to prefill.
  if (context.tokens().empty()) options.protocol = text::Protocol::kWholePrompt;
  const auto ask = [&] {
    std::vector<text::Prompt> prompts = context.ask_in_turn(questions, options);
    SampleInput input{.sample = turns.front(),
                      .prompt = std::move(prompts.front()),
                      .as_rendered = options.as_rendered,
                      .keeps_answers = keeps_answers};
    for (int64_t turn = 1; turn < std::ssize(turns); ++turn) {
      input.later_turns.push_back(
          {.sample = turns[turn], .prompt = std::move(prompts[turn]), .turn = turn});
    }
    return input;
  };
  SampleInput input = ask();
  const int64_t excess = input.positions() - context_limit;
  const int64_t room = std::ssize(input.prompt.context) - excess;
  if (excess <= 0 || room <= 0 || options.truncation == text::Truncation::kError) return input;
  options.max_context_tokens = room;
  return ask();
}

bool can_pass_limit(const engine::Cell& cell, const SampleInput& input, int64_t context_limit) {
  const int64_t context_tokens = std::ssize(input.prompt.context);
  const int64_t held = std::max(context_tokens, cell.budget.capacity(context_tokens));
  // A size in bytes may buy more entries than the model has positions.
  return cell.press.renumbers_positions && !cell.budget.bytes &&
         held + std::max<int64_t>(1, std::ssize(input.prompt.question)) <= context_limit;
}

std::string describe_overflow(const SampleInput& input, int64_t context_limit) {
  if (input.turns() > 1) {
    return fmt::format(
        "a context of {} tokens and {} turns with their answers need {} positions, and the model's "
        "limit is {}",
        input.prompt.context.size(), input.turns(), input.positions(), context_limit);
  }
  return fmt::format(
      "a context of {} tokens, a question of {} and an answer of up to {} need {} positions, "
      "and the model's limit is {}",
      input.prompt.context.size(), input.prompt.question.size(), input.answer_length(),
      input.positions(), context_limit);
}

engine::Request make_request(const SampleInput& input, const text::Tokenizer& tokenizer) {
  engine::Request request{.question = input.prompt.question,
                          .cells = {},
                          .decoding = decoding_of(input, tokenizer),
                          .evidence = input.prompt.evidence,
                          .keeps_answers = input.keeps_answers};
  for (const SampleInput& turn : input.later_turns) {
    request.later_turns.push_back({.prompt = turn.prompt.question,
                                   .closing = turn.prompt.closing,
                                   .decoding = decoding_of(turn, tokenizer),
                                   .evidence = turn.prompt.evidence});
  }
  return request;
}

std::vector<engine::Outcome> answer_job(const model::Model& model,
                                        const engine::EngineOptions& options, engine::Job job) {
  std::map<std::tuple<size_t, size_t, int64_t>, engine::Outcome> finished;
  job.on_outcome = [&](size_t request, size_t cell, engine::Outcome outcome) {
    const int64_t turn = outcome.turn;
    finished[{request, cell, turn}] = std::move(outcome);
  };
  engine::Engine engine(model, options);
  engine.submit(std::move(job));
  engine.flush();
  std::vector<engine::Outcome> outcomes;
  outcomes.reserve(finished.size());
  for (auto& [indices, outcome] : finished) outcomes.push_back(std::move(outcome));
  return outcomes;
}

std::string answer_text(const Tokens& tokens, const SampleInput& input,
                        const text::Tokenizer& tokenizer) {
  const bool in_trace = input.prompt.in_trace;
  std::string text = text::decode_with_trace(tokenizer, tokens);
  text.resize(std::min(text.size(), end_of_answer(text, *input.sample, in_trace)));
  return in_trace ? with_open_trace_marked(std::move(text)) : text;
}

bool ends_in_loop(std::span<const Token> answer) {
  constexpr size_t kFewestCopies = 3;
  constexpr size_t kFewestTokens = 32;
  for (size_t period = 1;; ++period) {
    const size_t length = std::max(kFewestCopies * period, kFewestTokens);
    if (length > answer.size()) return false;
    const std::span<const Token> end = answer.last(length);
    if (std::ranges::equal(end.subspan(period), end.first(length - period))) return true;
  }
}

std::vector<std::string> answer_warnings(const SampleInput& input, const engine::Cell& cell,
                                         const engine::Outcome& outcome) {
  std::vector<std::string> warnings = outcome.warnings;
  const SampleInput& turn = input.at(outcome.turn);
  warnings.insert(warnings.end(), turn.warnings.begin(), turn.warnings.end());
  if (input.prompt.has_doubled_start) {
    warnings.emplace_back(
        R"(the text has a start token of its own, so the prompt has two; send it raw, with "chat_template": "raw" or --raw)");
  }
  if (turn.prompt.has_special_text && !input.is_framed) {
    warnings.emplace_back("the sample spells out a special token, which was given its id");
  }
  if (cell.budget.ratio != 0.0 && evicted_nothing(outcome)) {
    warnings.emplace_back("nothing was evicted");
  }
  if (answer_outgrows_budget(input, turn, cell)) {
    warnings.emplace_back(
        "the answer may be far longer than the budget, since a ratio is taken of the context "
        "alone; consider a token budget");
  }
  return warnings;
}

}  // namespace kvbench::run

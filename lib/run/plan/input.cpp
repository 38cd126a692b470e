#include "run/plan/input.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include <map>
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
bool answer_outgrows_budget(const SampleInput& input, const engine::Cell& cell) {
  if (!cell.press.evicts_while_decoding || !cell.budget.ratio) return false;
  if (!input.sample->continuation.empty()) return false;
  return input.answer_length() > 2 * cell.budget.capacity(std::ssize(input.prompt.context));
}

// A press may also shrink what it keeps, or evict only while decoding.
bool evicted_nothing(const engine::Outcome& outcome) {
  return outcome.measured_ratio <= 0 && !outcome.evicted_while_decoding &&
         outcome.bytes.compressed >= outcome.bytes.full;
}

}  // namespace

int64_t SampleInput::answer_length() const {
  const Tokens& continuation = sample->continuation;
  return continuation.empty() ? sample->max_new_tokens : std::ssize(continuation) - 1;
}

int64_t SampleInput::positions() const {
  return std::ssize(prompt.context) + std::ssize(prompt.question) + answer_length() - 1;
}

SampleInput ask_within_limit(const text::FramedContext& context,
                             std::shared_ptr<const tasks::Sample> sample,
                             text::PromptOptions options, int64_t context_limit) {
  const text::Question question{sample->question, sample->answer_prefix, sample->evidence};
  // With neither a context nor a start token, the question is all that there is to prefill.
  if (context.tokens().empty()) options.protocol = text::Protocol::kWholePrompt;
  SampleInput input{std::move(sample), context.ask(question, options)};
  const int64_t excess = input.positions() - context_limit;
  const int64_t room = std::ssize(input.prompt.context) - excess;
  if (excess > 0 && room > 0 && options.truncation != text::Truncation::kError) {
    options.max_context_tokens = room;
    input.prompt = context.ask(question, options);
  }
  return input;
}

bool can_pass_limit(const engine::Cell& cell, const SampleInput& input, int64_t context_limit) {
  const int64_t context_tokens = std::ssize(input.prompt.context);
  const int64_t held = std::max(context_tokens, cell.budget.capacity(context_tokens));
  return cell.press.renumbers_positions &&
         held + std::max<int64_t>(1, std::ssize(input.prompt.question)) <= context_limit;
}

std::string describe_overflow(const SampleInput& input, int64_t context_limit) {
  return fmt::format(
      "a context of {} tokens, a question of {} and an answer of up to {} need {} positions, "
      "and the model's limit is {}",
      input.prompt.context.size(), input.prompt.question.size(), input.answer_length(),
      input.positions(), context_limit);
}

engine::Request make_request(const SampleInput& input, const text::Tokenizer& tokenizer) {
  const tasks::Sample& sample = *input.sample;
  engine::Request request{
      .question = input.prompt.question,
      .cells = {},
      .decoding = {.max_new_tokens = input.answer_length(), .ignore_eos = sample.ignore_eos},
      .evidence = input.prompt.evidence};
  if (!sample.continuation.empty()) {
    request.decoding.continuation.assign(sample.continuation.begin() + 1,
                                         sample.continuation.end());
  }
  if (sample.stop.empty()) return request;
  // A token has at least one byte, so a new match lies within the last `window` tokens. The margin
  // allows for what a tokenizer drops at the start of a text.
  constexpr size_t kMargin = 8;
  const size_t window = std::ranges::max(sample.stop, {}, &std::string::size).size() + kMargin;
  request.decoding.stop = [&tokenizer, shared = input.sample, in_trace = input.prompt.in_trace,
                           window](std::span<const Token> answer) {
    const std::string end = tokenizer.decode(answer.last(std::min(window, answer.size())));
    const auto is_at_end = [&](const std::string& stop) { return contains(end, stop); };
    return std::ranges::any_of(shared->stop, is_at_end) &&
           end_of_answer(text::decode_with_trace(tokenizer, answer), *shared, in_trace) !=
               std::string::npos;
  };
  return request;
}

std::vector<engine::Outcome> answer_job(const model::Model& model,
                                        const engine::EngineOptions& options, engine::Job job) {
  std::map<std::pair<size_t, size_t>, engine::Outcome> finished;
  job.on_outcome = [&](size_t request, size_t cell, engine::Outcome outcome) {
    finished[{request, cell}] = std::move(outcome);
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

std::vector<std::string> answer_warnings(const SampleInput& input, const engine::Cell& cell,
                                         const engine::Outcome& outcome) {
  std::vector<std::string> warnings = outcome.warnings;
  warnings.insert(warnings.end(), input.warnings.begin(), input.warnings.end());
  if (input.prompt.has_special_text && !input.is_framed) {
    warnings.emplace_back("the sample spells out a special token, which was given its id");
  }
  if (cell.budget.ratio != 0.0 && evicted_nothing(outcome)) {
    warnings.emplace_back("nothing was evicted");
  }
  if (answer_outgrows_budget(input, cell)) {
    warnings.emplace_back(
        "the answer may be far longer than the budget, since a ratio is taken of the context "
        "alone; consider a token budget");
  }
  return warnings;
}

}  // namespace kvbench::run

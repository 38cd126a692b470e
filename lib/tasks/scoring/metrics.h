#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Scores of one prediction against its reference answers, in percent.
namespace kvbench::tasks {

using Answers = std::span<const std::string>;
using Metric = double (*)(std::string_view prediction, Answers answers);

// The share of the answers that occur in the prediction, ignoring case.
double string_match_all(std::string_view prediction, Answers answers);
// Whether any of them does.
double string_match_part(std::string_view prediction, Answers answers);
// Whether the prediction equals any answer, ignoring case, ASCII punctuation, articles and spacing.
double exact_match(std::string_view prediction, Answers answers);
// The best F1 between the words of the prediction and of an answer, normalised in the same way.
double qa_f1(std::string_view prediction, Answers answers);
// The same F1 over characters, which also ignores Chinese punctuation.
double character_f1(std::string_view prediction, Answers answers);
// LongBench's ROUGE-L F score.
double rouge(std::string_view prediction, Answers answers);
// LongBench's edit similarity, on the first line of code.
double code_sim(std::string_view prediction, Answers answers);
// The first line that has no backtick, # or //, or an empty text.
std::string_view first_line_of_code(std::string_view prediction);

constexpr std::string_view kBoxOpening = "boxed{";
// What the last box holds, with its braces balanced. Returns nothing if it is never closed.
std::optional<std::string_view> last_box(std::string_view text);
// Whether the last box holds exactly an answer.
double boxed(std::string_view prediction, Answers answers);

template <typename Score>
double best_of(Answers answers, const Score& score) {
  double best = 0;
  for (const std::string& answer : answers) best = std::max(best, score(answer));
  return best;
}

// The names of the metrics above, and "ruler".
std::vector<std::string> metric_choices();
// An unknown name is an InputError that suggests the nearest.
Metric find_metric(std::string_view name);

// RULER's score: string_match_part for the qa subtasks, else string_match_all, after the trimmed
// prediction's control characters are deleted (variant kvpress) or become newlines (official).
double ruler_score(std::string_view subtask, std::string_view variant, std::string_view prediction,
                   Answers answers);

}  // namespace kvbench::tasks

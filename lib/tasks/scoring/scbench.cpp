#include "tasks/scoring/scbench.h"

#include <algorithm>
#include <cmath>

#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/scoring/infinitebench.h"
#include "tasks/scoring/overlap.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

constexpr std::string_view kFence = "```";

// Removes and returns the letters, digits and underscores at the start of a text.
std::string_view take_word(std::string_view& text) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty() && is_word_character(pop_code_point(rest));) {
    size = text.size() - rest.size();
  }
  return take(text, size);
}

bool opens_block(std::string_view line) {
  if (!skip(line, kFence)) return false;
  take_word(line);
  return trim(line).empty();
}

// Returns the whole prediction if it has no block that is closed.
std::string_view first_code_block(std::string_view prediction) {
  const std::vector<std::string_view> lines = split_at(trim(prediction), '\n');
  const auto opening = std::ranges::find_if(lines, opens_block);
  if (opening == lines.end()) return prediction;
  const auto closing = std::find_if(opening + 1, lines.end(),
                                    [](std::string_view line) { return line.starts_with(kFence); });
  if (closing == lines.end()) return prediction;
  const auto offset = [&](std::string_view line) { return line.data() - prediction.data(); };
  return prediction.substr(offset(opening[1]), offset(*closing) - offset(opening[1]));
}

bool repeats_function(std::string_view prediction, Answers answers, Answers functions) {
  constexpr double kLeastSimilarity = 0.8;
  const std::string_view code = first_code_block(prediction);
  const auto similarity = [&](const std::string& one) { return smoothed_bleu(code, one); };
  const Answers candidates = functions.empty() ? answers : functions;
  const std::string& nearest = *std::ranges::max_element(candidates, {}, similarity);
  return std::ranges::count(answers, nearest) > 0 && similarity(nearest) >= kLeastSimilarity;
}

std::string_view first_lone_capital(std::string_view text) {
  while (!text.empty()) {
    const std::string_view word = take_word(text);
    if (word.size() == 1 && word[0] >= 'A' && word[0] <= 'Z') return word;
    if (!text.empty()) pop_code_point(text);
  }
  return "";
}

// A sign and a fraction are ignored.
bool starts_with_integer(std::string_view prediction, const std::string& answer) {
  const Words runs = digit_runs(prediction, Digits::kAscii);
  if (runs.empty()) return false;
  const std::string& digits = runs.front();
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1)) == answer;
}

}  // namespace

double scbench_score(std::string_view rule, std::string_view prediction, Answers answers,
                     Answers functions) {
  const auto as_in = [&](std::string_view subtask, InfiniteBenchRules rules, Answers labels) {
    return infinitebench_score(subtask, rules, prediction, labels);
  };
  const auto has_any_in_any_case = [&](Answers labels) {
    return as_in("longdialogue_qa_eng", InfiniteBenchRules::kCurrent, labels);
  };
  const std::string& answer = answers.front();
  if (rule == "vt") return std::nearbyint(string_match_all(prediction, answers));
  if (rule == "repoqa") return percent_if(repeats_function(prediction, answers, functions));
  if (rule == "qa_eng") return has_any_in_any_case(answers);
  // These two take the answer for a list of answers, so each of its characters counts as one.
  if (rule == "qa_chn") return character_f1(prediction, characters_of(answer));
  if (rule == "many_shot") return has_any_in_any_case(characters_of(answer));
  if (rule == "mf") return percent_if(starts_with_integer(prediction, answer));
  if (rule == "choice_eng")
    return as_in("longbook_choice_eng", InfiniteBenchRules::kPaper, answers);
  if (rule == "summary") return as_in("longbook_sum_eng", InfiniteBenchRules::kPaper, answers);
  if (rule == "passkey") return as_in("passkey", InfiniteBenchRules::kPaper, answers);
  return percent_if(contains(prediction, answer));
}

std::optional<double> scbench_intended_score(std::string_view rule, std::string_view prediction,
                                             Answers answers) {
  if (rule == "qa_chn") return character_f1(prediction, answers);
  if (rule != "many_shot") return std::nullopt;
  const std::string_view letter = first_lone_capital(prediction);
  return percent_if(!letter.empty() && letter == first_lone_capital(answers.front()));
}

double function_similarity(std::string_view prediction, Answers answers) {
  const std::string_view code = first_code_block(prediction);
  return best_of(answers,
                 [&](const std::string& one) { return kPercent * smoothed_bleu(code, one); });
}

}  // namespace kvbench::tasks

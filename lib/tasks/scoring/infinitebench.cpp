#include "tasks/scoring/infinitebench.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/scan.h"
#include "base/utf8.h"
#include "tasks/scoring/overlap.h"
#include "tasks/scoring/words.h"

namespace kvbench::tasks {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool holds(Answers texts, std::string_view text) { return std::ranges::count(texts, text) > 0; }

bool starts_with_any(std::string_view text, Answers labels) {
  return std::ranges::any_of(labels, [&](const std::string& one) { return text.starts_with(one); });
}

Words bare_words(std::string_view text) {
  return words_of(blanked(text, {":", "\"", "'", ".", ",", "?", "!", "{", "}"}));
}

std::string with_single_spaces(std::string text) {
  const auto are_spaces = [](char one, char next) { return one == ' ' && next == ' '; };
  text.erase(std::unique(text.begin(), text.end(), are_spaces), text.end());
  return text;
}

// Drops a plus sign and leading zeros, so that integers of any size can be compared as texts.
std::optional<std::string> integer_in(std::string_view word) {
  const bool is_negative = skip(word, "-");
  if (!is_negative) skip(word, "+");
  if (word.empty() || word.find_first_not_of(kDigits) != std::string::npos) return std::nullopt;
  skip_any(word, "0");
  return word.empty() ? "0" : (is_negative ? "-" : "") + std::string(word);
}

bool ends_with_integer(std::string_view prediction, const std::string& label) {
  const Words words = words_of(blanked(prediction, {".", "`", "'", "\"", ":"}));
  return !words.empty() && integer_in(label) && integer_in(words.back()) == integer_in(label);
}

bool starts_with_number(std::string_view prediction, const std::string& label) {
  take(prediction, prediction.find_first_of(kDigits));
  std::string number(take(prediction, prediction.find_first_not_of(kDigits)));
  if (number.empty()) return false;
  if (skip(prediction, ".")) {
    number.append(".").append(take(prediction, prediction.find_first_not_of(kDigits)));
  }
  char* end = nullptr;
  const double wanted = std::strtod(label.c_str(), &end);
  return end != label.c_str() && std::strtod(number.c_str(), nullptr) == wanted;
}

double share_of_steps(std::string_view prediction, Answers labels) {
  // The list may be wrapped in another.
  const Words wanted = labels.front().starts_with('[')
                           ? words_of(blanked(labels.front(), {"[", "]", ",", "\""}))
                           : Words(labels.begin(), labels.end());
  const Words given = digit_runs(prediction, Digits::kAscii);
  const auto wrong = std::ranges::mismatch(wanted, given, {}, integer_in, integer_in).in1;
  return wanted.empty() ? 0 : kPercent * (wrong - wanted.begin()) / std::ssize(wanted);
}

// The last capital up to `highest` that is a word of its own, on the first line that has one.
std::string lone_letter(std::string_view text, char highest) {
  std::string letter;
  std::string word;
  for (const std::string& character : characters_of(std::string(text) + '\n')) {
    if (std::string_view bytes = character; is_word_character(pop_code_point(bytes))) {
      word += character;
      continue;
    }
    if (word.size() == 1 && word[0] >= 'A' && word[0] <= highest) letter = word;
    word.clear();
    if (character == "\n" && !letter.empty()) break;
  }
  return letter;
}

// Takes the first of the cues that occurs, skips one character after it, and says whether a label
// follows. Returns nothing if no cue occurs.
std::optional<bool> follows_cue(std::string_view text, std::initializer_list<std::string_view> cues,
                                Answers labels) {
  for (const std::string_view cue : cues) {
    if (!contains(text, cue)) continue;
    take(text, text.find(cue) + cue.size());
    if (text.empty()) return false;
    pop_code_point(text);
    return starts_with_any(text, labels);
  }
  return std::nullopt;
}

bool is_right_choice(std::string_view text, Answers labels, bool as_in_paper) {
  if (text.empty()) return false;
  if (!as_in_paper && holds(labels, lone_letter(text, 'D'))) return true;
  if (contains("ABCD", text.substr(0, 1))) return holds(labels, text.substr(0, 1));
  if (holds(labels, text)) return true;
  const std::string clean =
      with_single_spaces(blanked(text, {"\n", "\"", "'", ".", ",", "?", "!", "{", "}"}));
  const auto cued = follows_cue(clean, {"answer is:", "answer:", "answer is", "option is"}, labels);
  if (cued) return *cued;
  for (const std::string_view word : split_words(clean)) {
    if (contains("ABCD", word)) return holds(labels, word);
  }
  return false;
}

bool is_right_function(std::string_view text, Answers labels, bool as_in_paper) {
  const std::string& letter = labels.back();
  if (as_in_paper ? starts_with_any(text, Words{letter + ".", letter + ":"})
                  : lone_letter(text, 'J') == letter) {
    return true;
  }
  const std::string clean =
      with_single_spaces(blanked(text, {"\n", "`", "'", "\"", "-", "*", "Option", "option"}));
  if (!as_in_paper && starts_with_any(clean, labels)) return true;
  return follows_cue(clean, {"answer is:", "is:", "answer:"}, labels).value_or(false);
}

bool names_character(std::string_view prediction, Answers labels, bool as_in_paper) {
  const std::string upper = to_upper(prediction);
  if (as_in_paper) return holds(bare_words(upper), labels.front());
  return std::ranges::any_of(
      labels, [&](const std::string& one) { return contains(upper, to_upper(one)); });
}

bool is_right(std::string_view subtask, bool as_in_paper, std::string_view text, Answers labels) {
  if (subtask == "kv_retrieval") return holds(bare_words(text), labels.front());
  if (subtask == "code_run") return ends_with_integer(text, labels.front());
  if (subtask == "math_find") return starts_with_number(text, labels.front());
  if (subtask == "longdialogue_qa_eng") return names_character(text, labels, as_in_paper);
  if (subtask == "longbook_choice_eng") return is_right_choice(trim(text), labels, as_in_paper);
  if (subtask == "code_debug") return is_right_function(trim(text), labels, as_in_paper);
  const Words numbers = digit_runs(text, Digits::kAscii);
  return !numbers.empty() && numbers.front() == labels.front();
}

}  // namespace

double infinitebench_score(std::string_view subtask, InfiniteBenchRules rules,
                           std::string_view prediction, Answers labels) {
  if (subtask == "longbook_qa_eng") return qa_f1(prediction, labels);
  if (subtask == "longbook_qa_chn") return character_f1(prediction, labels);
  if (subtask == "math_calc") return share_of_steps(prediction, labels);
  if (subtask == "longbook_sum_eng") {
    return best_of(
        labels, [&](const std::string& label) { return kPercent * rouge_lsum(prediction, label); });
  }
  return percent_if(is_right(subtask, rules == InfiniteBenchRules::kPaper, prediction, labels));
}

}  // namespace kvbench::tasks

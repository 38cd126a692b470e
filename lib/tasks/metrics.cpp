#include "tasks/metrics.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <utility>

#include "base/errors.h"
#include "base/suggest.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

using Words = std::vector<std::string>;

constexpr double kPercent = 100;

constexpr std::array<std::pair<std::string_view, Metric>, 4> kMetrics{{
    {"string_match_all", string_match_all},
    {"string_match_part", string_match_part},
    {"exact_match", exact_match},
    {"qa_f1", qa_f1},
}};

double count_found(std::string_view prediction, Answers answers) {
  const std::string lower = to_lower(prediction);
  return static_cast<double>(std::ranges::count_if(answers, [&](const std::string& answer) {
    return lower.find(to_lower(answer)) != std::string::npos;
  }));
}

std::string without_case_and_punctuation(std::string_view text) {
  std::string lower = to_lower(text);
  std::erase_if(lower, [](unsigned char byte) { return byte < 0x80 && std::ispunct(byte) != 0; });
  return lower;
}

std::string without_articles(std::string_view text) {
  std::string kept;
  std::string word;
  const auto end_word = [&] {
    kept += word == "a" || word == "an" || word == "the" ? " " : word;
    word.clear();
  };
  while (!text.empty()) {
    const char32_t code_point = pop_code_point(text);
    const bool in_word = is_word_character(code_point);
    if (!in_word) end_word();
    append_code_point(in_word ? word : kept, code_point);
  }
  end_word();
  return kept;
}

Words words_of(std::string_view text) {
  const std::vector<std::string_view> words = split_words(text);
  return {words.begin(), words.end()};
}

// SQuAD's normalisation, which LongBench adopted.
Words normal_words(std::string_view text) {
  return words_of(without_articles(without_case_and_punctuation(text)));
}

// An answer such as "A" or "?" is normalised only as far as something is left of it.
bool is_same_answer(std::string_view prediction, std::string_view answer) {
  if (const Words words = normal_words(answer); !words.empty()) {
    return words == normal_words(prediction);
  }
  if (const Words words = words_of(without_case_and_punctuation(answer)); !words.empty()) {
    return words == words_of(without_case_and_punctuation(prediction));
  }
  return trim(prediction) == trim(answer);
}

double f1(Words predicted, Words expected) {
  std::ranges::sort(predicted);
  std::ranges::sort(expected);
  Words common;
  std::ranges::set_intersection(predicted, expected, std::back_inserter(common));
  if (common.empty()) return 0;
  return 2.0 * std::ssize(common) / (std::ssize(predicted) + std::ssize(expected));
}

}  // namespace

double string_match_all(std::string_view prediction, Answers answers) {
  return answers.empty() ? 0 : kPercent * count_found(prediction, answers) / std::ssize(answers);
}

double string_match_part(std::string_view prediction, Answers answers) {
  return count_found(prediction, answers) > 0 ? kPercent : 0;
}

double exact_match(std::string_view prediction, Answers answers) {
  const auto matches = [&](const std::string& answer) {
    return is_same_answer(prediction, answer);
  };
  return std::ranges::any_of(answers, matches) ? kPercent : 0;
}

double qa_f1(std::string_view prediction, Answers answers) {
  const Words predicted = normal_words(prediction);
  double best = 0;
  for (const std::string& answer : answers) {
    best = std::max(best, f1(predicted, normal_words(answer)));
  }
  return kPercent * best;
}

std::vector<std::string> metric_names() {
  std::vector<std::string> names;
  names.reserve(kMetrics.size());
  for (const auto& [name, metric] : kMetrics) names.emplace_back(name);
  return names;
}

Metric find_metric(std::string_view name) {
  for (const auto& [known, metric] : kMetrics) {
    if (known == name) return metric;
  }
  throw InputError("{}", unknown_name("metric", name, metric_names()));
}

double ruler_score(std::string_view subtask, std::string_view variant, std::string_view prediction,
                   Answers answers) {
  if (variant != "official" && variant != "kvpress") {
    throw InputError("{}", unknown_name("variant", variant, {"official", "kvpress"}));
  }
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  std::string clean(trim(prediction));
  if (variant == "official") {
    std::ranges::replace_if(clean, is_control, '\n');
  } else {
    std::erase_if(clean, is_control);
  }
  const Metric metric = subtask.starts_with("qa_") ? string_match_part : string_match_all;
  return metric(trim(clean), answers);
}

}  // namespace kvbench

#include "tasks/scoring/words.h"

#include <algorithm>
#include <cctype>
#include <iterator>

#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench::tasks {
namespace {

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

}  // namespace

Words words_of(std::string_view text) {
  const std::vector<std::string_view> words = split_words(text);
  return {words.begin(), words.end()};
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  do {
    pieces.push_back(take(text, text.find(separator)));
  } while (skip(text, {&separator, 1}));
  return pieces;
}

Words characters_of(std::string_view text) {
  Words characters;
  while (!text.empty()) append_code_point(characters.emplace_back(), pop_code_point(text));
  return characters;
}

Words digit_runs(std::string_view text, Digits digits) {
  Words runs;
  for (bool in_run = false; !text.empty();) {
    const char32_t code_point = pop_code_point(text);
    const bool counts = is_digit(code_point) && (digits == Digits::kAnyScript || code_point <= '9');
    if (counts) append_code_point(in_run ? runs.back() : runs.emplace_back(), code_point);
    in_run = counts;
  }
  return runs;
}

std::string replaced(std::string_view text, std::string_view part, std::string_view by) {
  if (part.empty()) return std::string(text);
  std::string result(take(text, text.find(part)));
  while (skip(text, part)) result.append(by).append(take(text, text.find(part)));
  return result;
}

std::string blanked(std::string_view text, std::initializer_list<std::string_view> parts) {
  std::string result(text);
  for (const std::string_view part : parts) result = replaced(result, part, " ");
  return result;
}

std::string without_case_and_punctuation(std::string_view text) {
  std::string lower = to_lower(text);
  std::erase_if(lower, [](unsigned char byte) { return byte < 0x80 && std::ispunct(byte) != 0; });
  return lower;
}

Words normal_words(std::string_view text) {
  return words_of(without_articles(without_case_and_punctuation(text)));
}

double f1(Words predicted, Words expected) {
  std::ranges::sort(predicted);
  std::ranges::sort(expected);
  Words common;
  std::ranges::set_intersection(predicted, expected, std::back_inserter(common));
  if (common.empty()) return 0;
  return 2.0 * std::ssize(common) / (std::ssize(predicted) + std::ssize(expected));
}

}  // namespace kvbench::tasks

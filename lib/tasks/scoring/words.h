#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

// How the benchmarks' scorers cut and clean a text.
namespace kvbench::tasks {

using Words = std::vector<std::string>;

constexpr double kPercent = 100;

constexpr double percent_if(bool is_right) { return is_right ? kPercent : 0; }

// Splits at runs of whitespace.
Words words_of(std::string_view text);
// Splits at each separator, and keeps empty pieces.
std::vector<std::string_view> split_at(std::string_view text, char separator);
// Splits into code points.
Words characters_of(std::string_view text);

enum class Digits : bool { kAscii, kAnyScript };
// The maximal runs of digits.
Words digit_runs(std::string_view text, Digits digits);

std::string replaced(std::string_view text, std::string_view part, std::string_view by);
// Replaces each of the parts by a space.
std::string blanked(std::string_view text, std::initializer_list<std::string_view> parts);

// Only ASCII punctuation is removed.
std::string without_case_and_punctuation(std::string_view text);
// SQuAD's normalisation, which LongBench adopted: as above, and without articles.
Words normal_words(std::string_view text);

// The F1 of two multisets of words, between 0 and 1.
double f1(Words predicted, Words expected);

}  // namespace kvbench::tasks

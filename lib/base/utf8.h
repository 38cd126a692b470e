#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The offset of the first byte that is not well-formed UTF-8, if there is one. Encoded surrogates
// and overlong forms count as malformed.
std::optional<size_t> find_invalid_utf8(std::string_view text);

// Throws InputError "source:line:column: ..." unless the text is UTF-8.
void check_utf8(std::string_view text, std::string_view source, int64_t first_line = 1);

// "source:line:column" of a byte of a text that starts on `first_line`. Columns count code points.
std::string place_in(std::string_view source, std::string_view text, size_t offset,
                     int64_t first_line = 1);

// Removes the first code point from a text that is not empty. A stray byte reads as U+FFFD.
char32_t pop_code_point(std::string_view& text);
void append_code_point(std::string& text, char32_t code_point);

// The functions below agree with Python's str methods, which the benchmarks' own scorers use.

bool is_whitespace(char32_t code_point);
// A letter, a number or an underscore: what \w matches.
bool is_word_character(char32_t code_point);
// What \d matches: a decimal digit of any script.
bool is_digit(char32_t code_point);
std::string to_lower(std::string_view text);
// Maps each letter to one letter, except that a sharp s becomes SS. Python also expands ligatures.
std::string to_upper(std::string_view text);
std::string_view trim(std::string_view text);
// Splits at runs of whitespace.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace kvbench

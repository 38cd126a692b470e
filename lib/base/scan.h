#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

// For parsers that consume a text from its start.
namespace kvbench {

constexpr std::string_view kBlanks = " \t\r\n";

// Removes and gives the first `count` bytes, or all if there are fewer.
inline std::string_view take(std::string_view& text, size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

// Removes `start` if the text starts with it.
inline bool skip(std::string_view& text, std::string_view start) {
  return text.starts_with(start) && take(text, start.size()) == start;
}

inline void skip_any(std::string_view& text, std::string_view bytes) {
  take(text, text.find_first_not_of(bytes));
}

// The number that the whole text spells in decimal digits, if it does and is below 2^32.
inline std::optional<int64_t> parse_count(std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional<int64_t>(number) : std::nullopt;
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace kvbench

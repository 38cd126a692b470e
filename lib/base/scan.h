#pragma once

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

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace kvbench

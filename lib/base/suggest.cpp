#include "base/suggest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace kvbench {
namespace {

constexpr size_t kLongestName = 80;

// Levenshtein distance, ignoring case.
size_t edit_distance(std::string_view left, std::string_view right) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  std::vector<size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(right[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  given = given.substr(0, kLongestName);
  const std::string* nearest = nullptr;
  size_t least = kLongestName;
  for (const std::string& name : known) {
    const size_t distance = edit_distance(given, name);
    const bool is_part = given.size() >= 3 && name.find(given) != std::string::npos;
    const bool is_close = distance <= std::max<size_t>(2, given.size() / 3);
    if ((is_part || is_close) && distance < least) {
      least = distance;
      nearest = &name;
    }
  }
  return nearest == nullptr ? "" : fmt::format("; did you mean \"{}\"?", *nearest);
}

std::string unknown_name(std::string_view kind, std::string_view given,
                         const std::vector<std::string>& known) {
  std::string hint = suggestion(given, known);
  if (known.empty()) hint = "; there are none";
  if (hint.empty()) hint = fmt::format("; choose from {}", fmt::join(known, ", "));
  return fmt::format("unknown {} \"{}\"{}", kind, given.substr(0, kLongestName), hint);
}

}  // namespace kvbench

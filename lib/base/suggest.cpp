#include "base/suggest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/utf8.h"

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

// Lets "SnapKVPress" contain "snapkv", and "ExpectedAttention" equal "expected_attention".
std::string plain_spelling(std::string_view name) {
  std::string plain = to_lower(name);
  std::erase_if(plain, [](char letter) { return letter == '_' || letter == '-'; });
  return plain;
}

// A very short name is a substring of too many others to be a useful hint.
bool one_holds_the_other(const std::string& given, const std::string& known) {
  return (given.size() >= 3 && known.find(given) != std::string::npos) ||
         (known.size() >= 5 && given.find(known) != std::string::npos);
}

}  // namespace

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  given = given.substr(0, kLongestName);
  const std::string* nearest = nullptr;
  size_t least = kLongestName;
  for (const std::string& name : known) {
    const size_t distance = edit_distance(given, name);
    const bool is_part = one_holds_the_other(plain_spelling(given), plain_spelling(name));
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
  std::string name(given.substr(0, kLongestName));
  // A zero byte would end the message.
  for (size_t at = 0; (at = name.find('\0', at)) != std::string::npos;)
    name.replace(at, 1, "\\u0000");
  return fmt::format("unknown {} \"{}\"{}", kind, name, hint);
}

}  // namespace kvbench

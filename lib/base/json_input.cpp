#include "base/json_input.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

// Checks the syntax, the limits and that no key appears twice. It keeps no values, because
// nlohmann's parser with a callback takes quadratic time to build a list of objects.
void check_json(std::istream& stream, bool allow_comments) {
  using Event = Json::parse_event_t;
  std::vector<std::set<std::string>> keys;  // those seen so far at each depth
  const auto check = [&](size_t depth, Event event, const Json& value) {
    if (event == Event::object_start || event == Event::array_start) {
      if (depth == kDeepestJson) throw InputError("nested deeper than {} levels", kDeepestJson);
      keys.resize(depth);
      keys.emplace_back();
    } else if (event == Event::key) {
      std::set<std::string>& seen = keys[depth - 1];
      if (!seen.insert(value.get<std::string>()).second) {
        throw InputError("the key {} appears twice", excerpt(value));
      }
      if (seen.size() > kMostJsonKeys) throw InputError("more than {} keys", kMostJsonKeys);
    }
    return false;
  };
  try {
    std::ignore = Json::parse(stream, check, /*allow_exceptions=*/true, allow_comments);
  } catch (const Json::exception& error) {
    // The message starts with an id and a place, and ends with a token that may be very long.
    std::string_view message = error.what();
    take(message, message.find(' ') + 1);
    if (message.starts_with("parse error")) take(message, message.find(": ") + 2);
    throw InputError("{:.200}", message.substr(0, message.find("; last read")));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source, JsonOptions options) {
  check_utf8(text, source, options.first_line);
  // Files that were concatenated have byte-order marks at the starts of lines.
  while (skip(text, kByteOrderMark)) {
  }
  const auto error_at = [&](size_t offset, std::string_view cause) {
    return InputError("{}: {}", place_in(source, text, offset, options.first_line), cause);
  };
  // The parser would take a zero byte for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw error_at(zero, "unexpected zero byte");
  }
  std::istringstream stream{std::string(text)};
  try {
    check_json(stream, options.allow_comments);
  } catch (const InputError& error) {
    stream.clear();
    throw error_at(std::max<int64_t>(stream.tellg(), 1) - 1, error.what());
  }
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, options.allow_comments);
}

Json read_json(const std::filesystem::path& path, JsonOptions options) {
  return parse_json(read_text(path), path.string(), options);
}

}  // namespace kvbench

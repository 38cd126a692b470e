#include "base/json_input.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

struct Fault {
  size_t offset = 0;
  std::string cause;
};

bool is_in_bare_word(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || contains("_.+-", {&byte, 1});
}

size_t word_start(std::string_view text, size_t inside) {
  while (inside > 0 && is_in_bare_word(text[inside - 1])) --inside;
  return inside;
}

// The quote that opens the string which reaches up to `end`.
size_t string_start(std::string_view text, size_t end) {
  while (end > 0) {
    end = text.rfind('"', end - 1);
    if (end == std::string_view::npos || end == 0) break;
    const size_t backslashes = end - 1 - text.find_last_not_of('\\', end - 1);
    if (backslashes % 2 == 0) return end;
  }
  return 0;
}

Fault explain_string(std::string_view text, size_t at, std::string_view message) {
  if (contains(message, "surrogate")) {
    const size_t escape = text.rfind("\\u", at);
    return {escape, "a lone surrogate: a \\u escape gives only half of a character"};
  }
  if (contains(message, "closing quote") || contains(message, "(LF)")) {
    return {string_start(text, at),
            "this text is not closed on its line; write \\n for a new line"};
  }
  if (contains(message, "control character")) {
    return {at, fmt::format("a tab or control character in a text must be written \\u{:04x}",
                            static_cast<unsigned char>(text[at]))};
  }
  return {text.rfind('\\', at - 1), "invalid escape; write \\\\ for a backslash"};
}

Fault explain_literal(std::string_view text, size_t at) {
  const size_t start = word_start(text, at);
  std::string_view rest = text.substr(start);
  const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_in_bare_word));
  const std::string lower = to_lower(word);
  if (lower == "true" || lower == "false" || lower == "null" || lower == "none") {
    return {start, fmt::format("write {} for {}", lower == "none" ? "null" : lower, word)};
  }
  if (lower == "nan" || lower == "infinity") return {start, fmt::format("JSON has no {}", word)};
  if (!word.empty()) {
    return {start, fmt::format("unexpected {}; keys and texts need double quotes",
                               excerpt(std::string(word)))};
  }
  const char32_t character = pop_code_point(rest);
  if (character == '/' || character == '#') return {start, "such a comment is not allowed here"};
  if (character == '\'' || (character >= 0x2018 && character <= 0x201e)) {
    return {start, "keys and texts need straight double quotes (\")"};
  }
  if (character > ' ' && character < 0x7f)
    return {start, fmt::format("unexpected {}", text[start])};
  return {start, fmt::format("unexpected character U+{:04X}", static_cast<uint32_t>(character))};
}

Fault explain_order(std::string_view text, size_t at, std::string_view message) {
  if (at == text.size()) {
    return {text.size(), trim(text).empty() ? "there is no JSON here"
                                            : "the JSON ends too early; is a } or ] missing?"};
  }
  size_t start = at;
  if (contains(message, "unexpected string")) start = string_start(text, at);
  if (is_in_bare_word(text[at])) start = word_start(text, at);
  if (contains(message, "; expected end of input")) return {start, "more follows the JSON value"};
  if (contains("}]", text.substr(at, 1)) && trim(text.substr(0, at)).ends_with(',')) {
    return {text.rfind(',', at), fmt::format("remove this comma before the closing {}", text[at])};
  }
  if (contains(message, "object key")) return {start, "expected a key in double quotes"};
  if (contains(message, "object separator")) return {start, "expected a colon after the key"};
  if (contains(message, "parsing object")) return {start, "expected a comma or }"};
  if (contains(message, "parsing array")) return {start, "expected a comma or ]"};
  return {start, "expected a value"};
}

// Puts nlohmann's message in plain words. `at` is the last byte that the parser read.
Fault explain(std::string_view text, size_t at, std::string_view message) {
  message = message.substr(0, message.find("; last read"));
  if (contains(message, "invalid string")) return explain_string(text, at, message);
  if (contains(message, "invalid literal") || contains(message, "invalid BOM")) {
    return explain_literal(text, contains(message, "BOM") ? 0 : at);
  }
  if (contains(message, "invalid comment"))
    return {at, "a comment is // to the line's end, or /* */"};
  if (contains(message, "invalid number")) return {word_start(text, at), "invalid number"};
  if (contains(message, "overflow")) return {word_start(text, at), "the number is too large"};
  return explain_order(text, at, message);
}

// Shows the builder how far the parser has read, which nlohmann tells only for its own faults.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  const char** position;

  char operator*() const { return **position; }
  Cursor& operator++() {
    ++*position;
    return *this;
  }
  bool operator==(const Cursor& other) const { return *position == *other.position; }
};

// nlohmann's own builder keeps the last of two equal keys, and is quadratic in an object's size.
class Builder {
 public:
  explicit Builder(std::string_view text) : text_(text), position_(text.data()) {}

  bool parse(bool allow_comments) {
    const char* end = text_.data() + text_.size();
    return Json::sax_parse(Cursor{&position_}, Cursor{&end}, this, Json::input_format_t::json,
                           /*strict=*/true, allow_comments);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*written*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    if (!levels_.back().keys.insert(name).second) {
      return refuse({string_start(text_, last_read()),
                     fmt::format("the key {} appears twice", excerpt(name))});
    }
    return add(std::move(name));
  }

  bool end_array() { return add(close()); }

  bool end_object() {
    Json::array_t items = close();
    Json::object_t members;
    members.reserve(items.size() / 2);
    for (size_t i = 0; i < items.size(); i += 2) {
      members.emplace_back(std::move(items[i].get_ref<std::string&>()), std::move(items[i + 1]));
    }
    return add(std::move(members));
  }

  bool parse_error(size_t read, const std::string& /*token*/, const std::exception& error) {
    return refuse(explain(text_, std::min(read - 1, text_.size()), error.what()));
  }

  Json take_value() { return std::move(levels_.front().items.front()); }
  [[nodiscard]] const Fault& fault() const { return fault_; }

 private:
  struct Level {
    Json::array_t items;  // in an object, keys and values alternate
    std::set<std::string> keys;
  };

  bool add(Json value) {
    levels_.back().items.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (levels_.size() > kDeepestJson) {
      return refuse({last_read(), fmt::format("nested deeper than {} levels", kDeepestJson)});
    }
    levels_.emplace_back();
    return true;
  }

  Json::array_t close() {
    Json::array_t items = std::move(levels_.back().items);
    levels_.pop_back();
    return items;
  }

  bool refuse(Fault fault) {
    fault_ = std::move(fault);
    return false;
  }

  [[nodiscard]] size_t last_read() const { return position_ - text_.data() - 1; }

  std::string_view text_;
  const char* position_;
  std::vector<Level> levels_{1};
  Fault fault_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, JsonOptions options) {
  check_utf8(text, source, options.first_line);
  // Files that were joined keep their byte-order marks at the starts of lines.
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  while (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  // The parser would take a zero byte for the end of the text.
  Fault fault{text.find('\0'), "unexpected zero byte"};
  if (fault.offset == std::string_view::npos) {
    Builder builder(text);
    if (builder.parse(options.allow_comments)) return builder.take_value();
    fault = builder.fault();
  }
  throw InputError("{}: {}", place_in(source, text, fault.offset, options.first_line), fault.cause);
}

Json read_json(const std::filesystem::path& path, JsonOptions options) {
  return parse_json(read_text(path), path.string(), options);
}

}  // namespace kvbench

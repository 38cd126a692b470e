#include "presses/registry/call_parser.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/errors.h"
#include "base/json.h"

namespace kvbench::presses {
namespace {

constexpr size_t kLongestCall = 16384;
constexpr int kDeepestNesting = 16;

class CallParser {
 public:
  explicit CallParser(std::string_view text) : text_(text) {}

  Json parse() {
    if (text_.size() > kLongestCall) fail(fmt::format("longer than {} characters", kLongestCall));
    Json call = value(0);
    if (call.is_string()) call = Json{{"name", call}};
    if (!call.is_object()) fail("expected the name of a press");
    skip_blanks();
    if (at_ < text_.size()) fail("expected the end");
    return call;
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("press {}, column {}: {}", excerpt(text_), at_ + 1, cause);
  }

  [[nodiscard]] int next() const {
    return at_ < text_.size() ? static_cast<unsigned char>(text_[at_]) : 0;
  }

  void skip_blanks() {
    while (std::isspace(next()) != 0) ++at_;
  }

  bool accept(char symbol) {
    skip_blanks();
    if (next() != symbol) return false;
    ++at_;
    return true;
  }

  std::string word() {
    skip_blanks();
    const size_t start = at_;
    while (std::isalnum(next()) != 0 || std::string_view("_.+-:/~").find(next()) != kNone) ++at_;
    // An address may go on with a query, such as ?download=true.
    if (text_.substr(start, at_ - start).find("://") != kNone) {
      at_ = std::min(text_.size(), text_.find_first_of(" \t\n,)]", at_));
    }
    return std::string(text_.substr(start, at_ - start));
  }

  // Reads items separated by commas, up to `closer`. A final comma is allowed.
  void items(char closer, const auto& read_item) {
    while (!accept(closer)) {
      read_item();
      if (accept(closer)) return;
      if (!accept(',')) fail(fmt::format("expected ',' or '{}'", closer));
    }
  }

  Json quoted(char quote) {
    const size_t end = text_.find(quote, at_);
    if (end == kNone) fail("the quote is never closed");
    const size_t start = std::exchange(at_, end + 1);
    return text_.substr(start, end - start);
  }

  [[nodiscard]] Json literal(const std::string& text) const {
    if (text == "true" || text == "True") return true;
    if (text == "false" || text == "False") return false;
    if (text == "null" || text == "None") return nullptr;
    const bool is_path = text.find_first_of("/_") != kNone || text.ends_with(".py");
    if (is_path || std::isalpha(static_cast<unsigned char>(text[0])) != 0) return text;
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !std::isfinite(number)) fail(fmt::format("{} is not a number", text));
    const bool is_integer = text.find_first_of(".eE") == kNone && std::abs(number) < 0x1p53;
    return is_integer ? Json(static_cast<int64_t>(number)) : Json(number);
  }

  void argument(Json& call, int depth) {
    const size_t start = at_;
    const std::string key = word();
    if (key.empty() || !accept('=')) {
      at_ = start;
      call[kUnnamedArguments].push_back(value(depth));
    } else if (call.contains(key)) {
      fail(fmt::format("{} is given twice", key));
    } else {
      call[key] = value(depth);
    }
  }

  Json value(int depth) {
    if (depth > kDeepestNesting) fail(fmt::format("nested deeper than {}", kDeepestNesting));
    for (const char quote : {'"', '\''}) {
      if (accept(quote)) return quoted(quote);
    }
    if (accept('[')) {
      Json list = Json::array();
      items(']', [&] { list.push_back(value(depth + 1)); });
      return list;
    }
    const std::string text = word();
    if (text.empty()) fail("expected a name or a value");
    if (!accept('(')) return literal(text);
    Json call{{"name", text}};
    items(')', [&] { argument(call, depth + 1); });
    return call;
  }

  static constexpr size_t kNone = std::string_view::npos;
  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

Json parse_call(std::string_view text) { return CallParser(text).parse(); }

}  // namespace kvbench::presses

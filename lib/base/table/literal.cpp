#include "base/table/literal.h"

#include <charconv>
#include <cmath>
#include <string>

#include "base/errors.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/params.h"
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

bool is_digits(std::string_view text) {
  return text.find_first_not_of("0123456789") == std::string_view::npos;
}

char32_t take_hexadecimal(std::string_view& text, size_t count) {
  const std::string_view digits = take(text, count);
  uint32_t point = 0;
  if (digits.size() < count ||
      std::from_chars(digits.begin(), digits.end(), point, 16).ptr != digits.end()) {
    throw InputError("a text has a broken escape");
  }
  return point;
}

// JSON writes a character beyond U+FFFF as two escapes.
char32_t take_character(std::string_view& text, size_t digits) {
  const char32_t point = take_hexadecimal(text, digits);
  if (std::string_view rest = text; point >= 0xD800 && point < 0xDC00 && skip(rest, "\\u")) {
    if (const char32_t low = take_hexadecimal(rest, 4); low >= 0xDC00 && low < 0xE000) {
      text = rest;
      return 0x10000 + ((point - 0xD800) << 10U) + (low - 0xDC00);
    }
  }
  return point < 0xD800 || (point >= 0xE000 && point <= 0x10FFFF) ? point : U'\uFFFD';
}

// As in Python, a backslash that starts no escape stays.
char32_t take_escape(std::string_view& text) {
  if (skip(text, "x")) return take_character(text, 2);
  if (skip(text, "u")) return take_character(text, 4);
  if (skip(text, "U")) return take_character(text, 8);
  const size_t known = std::string_view("nrtbf\\'\"").find(text.front());
  if (known == std::string_view::npos) return '\\';
  take(text, 1);
  return "\n\r\t\b\f\\'\""[known];
}

std::string take_text(std::string_view& text) {
  const std::string quote(take(text, 1));
  const std::string ends = quote + "\\\n";
  std::string literal;
  while (true) {
    literal += take(text, text.find_first_of(ends));
    if (skip(text, quote)) return literal;
    if (!skip(text, "\\") || text.empty()) throw InputError("a quoted text never ends");
    append_code_point(literal, take_escape(text));
  }
}

Json take_word(std::string_view& text) {
  const std::string_view word = take(text, text.find_first_of(" \t\r\n,:])}"));
  if (word == "None" || word == "null" || word == "nan") return nullptr;
  if (word == "True" || word == "true") return true;
  if (word == "False" || word == "false") return false;
  if (word == "...") throw InputError("NumPy left out the middle of this list");
  if (word.empty()) throw InputError("a value or a closing bracket is missing");
  // Python prints no number with a leading zero, so this is a code such as 007.
  if (word.size() > 1 && word[0] == '0' && is_digits(word)) return word;
  const auto reads_as = [&](auto& number) {
    const auto [stop, error] = std::from_chars(word.begin(), word.end(), number);
    return stop == word.end() && error == std::errc{};
  };
  if (int64_t integer = 0; reads_as(integer)) return integer;
  if (double number = 0; reads_as(number) && std::isfinite(number)) return number;
  throw InputError("unexpected {}; a text needs quotes", excerpt(std::string(word.substr(0, 80))));
}

struct Usage {
  int depth = 0;
  size_t values = 0;
};

Json take_value(std::string_view& text, Usage& used);

Json take_list(std::string_view& text, std::string_view close, Usage& used) {
  Json items = Json::array();
  for (skip_any(text, kBlanks); !skip(text, close); skip_any(text, kBlanks)) {
    items.push_back(take_value(text, used));
    skip(text, ",");
  }
  return items;
}

Json take_dict(std::string_view& text, Usage& used) {
  Json members = Json::object();
  for (skip_any(text, kBlanks); !skip(text, "}"); skip_any(text, kBlanks)) {
    const Json key = take_value(text, used);
    if (key.is_structured()) throw InputError("a key must be a text or a number");
    if (!skip(text, ":")) throw InputError("expected a colon after the key");
    members[call_text(key)] = take_value(text, used);
    if (members.size() > kMostLiteralKeys) throw InputError("more than {} keys", kMostLiteralKeys);
    if (!skip(text, ",") && !text.starts_with('}')) throw InputError("expected a comma or }}");
  }
  return members;
}

// Removes the "np.str_" of np.str_('a'), or the "array" of array(['a'], dtype=object).
bool skip_numpy_name(std::string_view& text) {
  if (!text.starts_with("np.") && !text.starts_with("array(")) return false;
  const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.");
  if (end == std::string_view::npos || text[end] != '(') return false;
  take(text, end);
  return true;
}

Json take_numpy_argument(std::string_view& text, Usage& used) {
  Json value = take_value(text, used);
  if (skip(text, ",")) skip_any(text, kBlanks);
  if (skip(text, "dtype=")) take(text, text.find(')'));
  if (!skip(text, ")")) throw InputError("a closing bracket is missing");
  return value;
}

// Recognises "[1,000]" after its bracket. No program prints the list of 1 and 0 like that.
bool is_grouped_number(std::string_view inside) {
  constexpr size_t kGroup = 3;
  if (!contains(inside, ",0")) return false;
  skip(inside, "-");
  const std::string_view first = take(inside, inside.find(','));
  if (first.size() > kGroup || !is_digits(first)) return false;
  while (skip(inside, ",")) {
    if (!is_digits(take(inside, kGroup))) return false;
  }
  return inside == "]";
}

Json take_bare_value(std::string_view& text, Usage& used) {
  const bool is_numpy = skip_numpy_name(text);
  if (text.starts_with('\'') || text.starts_with('"')) return take_text(text);
  if (text.empty() || !contains("[({", text.substr(0, 1))) return take_word(text);
  if (++used.depth > kDeepestJson) throw InputError("nested deeper than {} levels", kDeepestJson);
  const std::string_view bracket = take(text, 1);
  Json value = is_numpy         ? take_numpy_argument(text, used)
               : bracket == "{" ? take_dict(text, used)
                                : take_list(text, bracket == "[" ? "]" : ")", used);
  --used.depth;
  return value;
}

Json take_value(std::string_view& text, Usage& used) {
  skip_any(text, kBlanks);
  if (++used.values > kMostLiteralValues)
    throw InputError("more than {} values", kMostLiteralValues);
  Json value = take_bare_value(text, used);
  skip_any(text, kBlanks);
  return value;
}

}  // namespace

Json parse_literal(std::string_view text) {
  Usage used;
  Json value = take_value(text, used);
  if (!text.empty()) throw InputError("more follows the value");
  return value;
}

Json parse_list_cell(std::string_view cell) {
  std::string_view inside = trim(cell);
  const bool is_tuple = inside.starts_with("('") &&
                        (inside.ends_with("',)") || contains(inside, "', '")) &&
                        inside.ends_with(')');
  if (is_tuple || inside.starts_with("array([")) return parse_literal(inside);
  if (!skip(inside, "[")) return cell;
  if (is_grouped_number(inside)) return Json::array({inside.substr(0, inside.size() - 1)});
  skip_any(inside, "[ \t\r\n");
  const bool holds_texts = inside.starts_with('\'') || inside.starts_with('"');
  if (holds_texts || skip_numpy_name(inside)) return parse_literal(trim(cell));
  if (inside.find_first_not_of("0123456789+-.e,[] \t\r\n") != std::string::npos) return cell;
  try {
    return parse_literal(trim(cell));
  } catch (const InputError&) {
    // What does not parse is usually a text such as "[1-3]" or "[1] [2]".
    if (contains(inside, " ... ") || inside.size() > kMostLiteralValues) throw;
    return cell;
  }
}

}  // namespace kvbench

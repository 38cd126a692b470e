#include "results/csv.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/files.h"
#include "base/utf8.h"
#include "results/escape.h"

namespace kvbench {
namespace {

constexpr size_t kMostColumns = 1000;

// read_text refuses stray bytes, which a model's output may well hold. It is needed for UTF-16,
// whose first character, or the one after its mark, has a zero byte.
std::string read_leniently(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.substr(0, 4).find('\0') != std::string::npos) return read_text(path);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return valid_utf8(std::string_view(bytes).substr(
      bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

std::string_view take(std::string_view& text, size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

bool skip(std::string_view& text, std::string_view start) {
  return text.starts_with(start) && !take(text, start.size()).empty();
}

std::string take_quoted_field(std::string_view& text) {
  std::string field;
  while (true) {
    field += take(text, text.find('"'));
    if (!skip(text, "\"")) throw InputError("a quoted field never ends");
    if (!skip(text, "\"")) return field;
    field += '"';
  }
}

std::vector<std::string> take_row(std::string_view& text, char separator) {
  const std::string ends{separator, '\r', '\n'};
  std::vector<std::string> fields;
  do {
    if (fields.size() == kMostColumns) throw InputError("more than {} fields", kMostColumns);
    fields.push_back(skip(text, "\"") ? take_quoted_field(text)
                                      : std::string(take(text, text.find_first_of(ends))));
  } while (skip(text, {&separator, 1}));
  if (!text.empty() && !skip(text, "\r\n") && !skip(text, "\n") && !skip(text, "\r")) {
    throw InputError("text follows a closing quote");
  }
  return fields;
}

char32_t take_hexadecimal(std::string_view& text, size_t count) {
  const std::string_view digits = take(text, count);
  uint32_t point = 0;
  if (digits.size() < count ||
      std::from_chars(digits.begin(), digits.end(), point, 16).ptr != digits.end()) {
    throw InputError("the list has a broken escape");
  }
  const bool is_character = point < 0xD800 || (point >= 0xE000 && point <= 0x10FFFF);
  return is_character ? point : U'\uFFFD';
}

char32_t take_escape(std::string_view& text) {
  const char32_t letter = pop_code_point(text);
  if (letter == U'x') return take_hexadecimal(text, 2);
  if (letter == U'u') return take_hexadecimal(text, 4);
  if (letter == U'U') return take_hexadecimal(text, 8);
  const size_t control = std::u32string_view(U"nrt").find(letter);
  return control == std::u32string_view::npos ? letter : std::u32string_view(U"\n\r\t")[control];
}

std::string take_literal(std::string_view& text) {
  const std::string quote(take(text, 1));
  std::string literal;
  while (true) {
    literal += take(text, text.find_first_of(quote + '\\'));
    if (skip(text, quote)) return literal;
    if (!skip(text, "\\") || text.empty()) throw InputError("a text in the list never ends");
    append_code_point(literal, take_escape(text));
  }
}

}  // namespace

std::vector<CsvRow> read_csv(const std::filesystem::path& path) {
  const std::string content = read_leniently(path);
  const size_t first = content.find_first_of(",;\t");
  const char separator = first == std::string::npos ? ',' : content[first];
  std::vector<CsvRow> rows;
  int64_t line = 1;
  for (std::string_view text = content; !text.empty();) {
    const std::string_view start = text;
    try {
      std::vector<std::string> fields = take_row(text, separator);
      const bool is_blank = fields.size() == 1 && trim(fields[0]).empty();
      if (!is_blank && !rows.empty() && fields.size() != rows[0].fields.size()) {
        throw InputError("{} fields, but the header has {}", fields.size(), rows[0].fields.size());
      }
      if (!is_blank) rows.push_back({.line = line, .fields = std::move(fields)});
    } catch (const InputError& fault) {
      throw InputError("{}:{}: {}", path.string(), line, fault.what());
    }
    line +=
        std::max<int64_t>(1, std::ranges::count(start.substr(0, start.size() - text.size()), '\n'));
  }
  return rows;
}

std::vector<std::string> parse_printed_list(std::string_view text) {
  constexpr std::string_view kSeparators = " ,\r\n\t";
  std::string_view rest = trim(text);
  if (!skip(rest, "[")) return {std::string(text)};
  if (!rest.ends_with(']')) throw InputError("the list never ends");
  rest.remove_suffix(1);
  std::vector<std::string> items;
  while (take(rest, rest.find_first_not_of(kSeparators)), !rest.empty()) {
    if (rest.starts_with("...")) throw InputError("NumPy left out the middle of this list");
    const bool is_quoted = rest.starts_with('\'') || rest.starts_with('"');
    items.push_back(is_quoted ? take_literal(rest)
                              : std::string(take(rest, rest.find_first_of(kSeparators))));
  }
  return items;
}

}  // namespace kvbench

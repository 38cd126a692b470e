#include "results/format/escape.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <cctype>

#include <map>
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench::results {
namespace {

// Controls, what reorders or breaks a line, and the two code points that XML forbids besides.
bool is_unprintable(char32_t point) {
  return point < 0x20 || (point >= 0x7F && point < 0xA0) || (point >= 0x2028 && point <= 0x202E) ||
         (point >= 0x2066 && point <= 0x2069) || point == 0xFFFE || point == 0xFFFF;
}

// The accented letters of Latin-1, less eth and thorn, which LaTeX's default fonts lack.
bool is_latex_letter(char32_t point) {
  return point >= U'À' && point <= U'ÿ' &&
         std::u32string_view(U"ÐÞðþ×÷").find(point) == std::u32string_view::npos;
}

std::string latex_ascii(char letter) {
  switch (letter) {
    case '\\':
      return "\\textbackslash{}";
    case '~':
      return "\\textasciitilde{}";
    case '^':
      return "\\textasciicircum{}";
    case '<':
      return "\\textless{}";
    case '>':
      return "\\textgreater{}";
    case '|':
      return "\\textbar{}";
    case '"':
      return "\\texttt{\\char34}";
    default:
      break;
  }
  if (std::string_view("&%$#_{}").find(letter) != std::string_view::npos) return {'\\', letter};
  // A row must not seem to start with an argument of the \\ before it.
  if (letter == '[' || letter == ']' || letter == '*') return {'{', letter, '}'};
  return {letter};
}

// Signs that a caption is likely to have. It is empty for any other.
std::string_view latex_sign(char32_t point) {
  static const std::map<char32_t, std::string_view> signs{
      {U'–', "{--}"},         {U'—', "{---}"},   {U'‘', "{`}"},      {U'’', "{'}"},
      {U'“', "{``}"},         {U'”', "{''}"},    {U'…', "\\dots{}"}, {U'×', "$\\times$"},
      {U'±', "$\\pm$"},       {U'≤', "$\\leq$"}, {U'≥', "$\\geq$"},  {U'↑', "$\\uparrow$"},
      {U'↓', "$\\downarrow$"}};
  const auto sign = signs.find(point);
  return sign == signs.end() ? "" : sign->second;
}

bool forms_ligature(char first, std::string_view rest) {
  return ((first == '-' || first == '\'') && rest.starts_with(first)) ||
         ((first == '`' || first == '!' || first == '?') && rest.starts_with('`'));
}

bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

}  // namespace

std::string valid_utf8(std::string_view text) {
  if (!find_invalid_utf8(text)) return std::string(text);
  std::string valid;
  while (!text.empty()) append_code_point(valid, pop_code_point(text));
  return valid;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const char32_t point = pop_code_point(text);
    if (point == U'\n') {
      shown += "\\n";
    } else if (point == U'\t') {
      shown += "\\t";
    } else if (is_unprintable(point)) {
      shown += fmt::format("\\u{:04x}", static_cast<uint32_t>(point));
    } else {
      append_code_point(shown, point);
    }
  }
  return shown;
}

std::string printable_lines(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    lines += printable(take(text, text.find('\n')));
    lines += take(text, 1);
  }
  return lines;
}

size_t display_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    width += utf8proc_charwidth(static_cast<utf8proc_int32_t>(pop_code_point(text)));
  }
  return width;
}

std::string abbreviated(std::string_view text, size_t longest) {
  std::string start;
  for (size_t count = 0; count < longest && !text.empty(); ++count) {
    append_code_point(start, pop_code_point(text));
  }
  return text.empty() ? start : start + "...";
}

std::string escape_markdown(std::string_view text) {
  const std::string plain = printable(text);
  std::string escaped;
  for (size_t at = 0; at < plain.size(); ++at) {
    const char letter = plain[at];
    const bool inside_word = at > 0 && is_alphanumeric(plain[at - 1]) && at + 1 < plain.size() &&
                             is_alphanumeric(plain[at + 1]);
    if (letter == '<' || letter == '>' || letter == '&') {
      escaped += escape_xml({&letter, 1});
      continue;
    }
    if (std::string_view("\\`*[]|~$#").find(letter) != std::string_view::npos ||
        (letter == '_' && !inside_word) || plain.compare(at, 3, "://") == 0) {
      escaped += '\\';
    }
    escaped += letter;
  }
  return escaped;
}

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (letter == '<') {
      escaped += "&lt;";
    } else if (letter == '>') {
      escaped += "&gt;";
    } else if (letter == '&') {
      escaped += "&amp;";
    } else if (letter == '"' || letter == '\'') {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string escape_latex(std::string_view text) {
  const std::string plain = printable(text);
  std::string escaped;
  for (std::string_view rest = plain; !rest.empty();) {
    const char32_t point = pop_code_point(rest);
    if (point < 0x80) {
      escaped += latex_ascii(static_cast<char>(point));
      if (forms_ligature(static_cast<char>(point), rest)) escaped += "{}";
    } else if (!latex_sign(point).empty()) {
      escaped += latex_sign(point);
    } else if (is_latex_letter(point)) {
      append_code_point(escaped, point);
    } else {
      escaped += fmt::format("{{[}}U+{:04X}{{]}}", static_cast<uint32_t>(point));
    }
  }
  return escaped;
}

std::string escape_csv(std::string_view text) {
  std::string field;
  if (const std::string_view start = trim(text).substr(0, 1);
      start.find_first_of("=+-@") != std::string_view::npos) {
    field += '\'';
  }
  // Line breaks may stand in a quoted field. Other controls could steer a terminal.
  field += printable_lines(text);
  if (field.find_first_of(",;\"\n") == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char letter : field) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace kvbench::results

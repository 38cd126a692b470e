#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "base/errors.h"
#include "base/utf8.h"

namespace kvbench::text {
namespace {

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// A character, an escape, or a whole \p{...}.
std::string_view first_item(std::string_view text) {
  if (text.starts_with("\\p{") || text.starts_with("\\P{")) {
    return text.substr(0, std::min(text.find('}'), text.size()) + 1);
  }
  std::string_view rest = text.substr(text.starts_with('\\') ? 1 : 0);
  if (!rest.empty()) pop_code_point(rest);
  return text.substr(0, text.size() - rest.size());
}

bool is_portable_escape(std::string_view item) {
  if (item.size() == 2) {
    return std::isalnum(static_cast<unsigned char>(item[1])) == 0 ||
           std::string_view("sSdDrntf").find(item[1]) != std::string_view::npos;
  }
  // Only general categories, such as \p{Lu}: PCRE2 reads a script with its extensions.
  return item.size() <= 6 && item.ends_with('}') &&
         std::string_view("LMNPSZC").find(item[3]) != std::string_view::npos;
}

// Returns the start of `text` if Oniguruma and PCRE2 may read it differently, and otherwise "".
std::string_view foreign_start(std::string_view text, bool in_class) {
  const auto starts = [&](std::string_view start) { return text.starts_with(start); };
  if (starts("\\")) return is_portable_escape(first_item(text)) ? "" : first_item(text);
  if (in_class) return starts("[") ? "[ within [" : (starts("&&") ? "&&" : "");
  for (const std::string_view start : {"(*", "}+", "}?", "{,", "[]", "[^]"}) {
    if (starts(start)) return start;
  }
  constexpr std::array kGroups{"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
  if (!starts("(?") || std::ranges::any_of(kGroups, starts)) return {};
  return text.substr(0, text.size() > 2 ? 2 + first_item(text.substr(2)).size() : 2);
}

std::string from_oniguruma(std::string_view expression) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = expression; !rest.empty();) {
    if (const std::string_view foreign = foreign_start(rest, in_class); !foreign.empty()) {
      throw InputError("{} in a split pattern is not supported", foreign);
    }
    const std::string_view item = first_item(rest);
    in_class = item == "[" || (in_class && item != "]");
    // PCRE2's \s also matches U+180E.
    translated += item == "\\s" ? "\\p{White_Space}" : (item == "\\S" ? "\\P{White_Space}" : item);
    rest.remove_prefix(item.size());
  }
  return translated;
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) { return {from_oniguruma(expression), false}; }

Pattern Pattern::literal(std::string_view text) { return {text, true}; }

Pattern::Pattern(std::string_view source, bool is_literal) {
  const uint32_t options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(bytes_of(source), source.size(), options, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) throw InputError("the split pattern is not valid: {}", pcre2_message(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) throw InputError("a split pattern that matches \"\" is not supported");
  // On a platform without a JIT this fails, and PCRE2 uses its interpreter.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::pair<size_t, size_t> Pattern::find(std::string_view text, size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(code_.get(), bytes_of(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                 match.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) throw InputError("cannot split the text into words: {}", pcre2_message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  return {bounds[0], bounds[1]};
}

}  // namespace kvbench::text

#include "text/steps.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/errors.h"
#include "text/spelling.h"

namespace kvbench {
namespace {

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// PCRE2's \s also matches U+180E, and its \h and && mean something else.
std::string from_oniguruma(std::string_view pattern) {
  std::string translated;
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.front() == '\\' ? 2 : 1);
    if (item == "\\h" || item == "\\H" || rest.starts_with("&&")) {
      throw InputError("{} in a split pattern is not supported", rest.substr(0, 2));
    }
    translated += item == "\\s" ? "\\p{White_Space}" : (item == "\\S" ? "\\P{White_Space}" : item);
    rest.remove_prefix(item.size());
  }
  return translated;
}

std::shared_ptr<const pcre2_code> compile(std::string_view pattern) {
  const std::string translated = from_oniguruma(pattern);
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(bytes_of(translated), translated.size(), kOptions, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) throw InputError("the split pattern is not valid: {}", pcre2_message(error));
  // Where there is no JIT this fails, and the interpreter serves.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

// The first match at or after `from`, or an empty one at the end of the text.
std::pair<size_t, size_t> find_match(const pcre2_code& code, std::string_view text, size_t from) {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(&code, bytes_of(text), text.size(), from,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART, match.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) throw InputError("cannot split the text into words: {}", pcre2_message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  return {bounds[0], bounds[1]};
}

std::string to_nfc(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  utf8proc_uint8_t* composed = nullptr;
  const auto length =
      utf8proc_map(bytes_of(text), static_cast<utf8proc_ssize_t>(text.size()), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(composed, std::free);
  if (length < 0) throw InputError("cannot normalise the text: {}", utf8proc_errmsg(length));
  return {reinterpret_cast<const char*>(composed), static_cast<size_t>(length)};
}

}  // namespace

Normalizer nfc_normalizer() { return to_nfc; }

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) { return prefix + std::string(text); };
}

Normalizer replace_normalizer(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text) {
    return replace_all(text, from, to);
  };
}

Splitter pattern_splitter(std::string_view pattern) {
  return [code = compile(pattern)](std::string_view text, bool opens_text, const WordSink& sink) {
    for (size_t at = 0; at < text.size();) {
      const auto [begin, end] = find_match(*code, text, at);
      if (begin > at) sink(text.substr(at, begin - at), opens_text && at == 0);
      if (end > begin) sink(text.substr(begin, end - begin), opens_text && begin == 0);
      at = end;
    }
  };
}

Splitter prefix_space_splitter() {
  return [](std::string_view text, bool opens_text, const WordSink& sink) {
    sink((text.starts_with(' ') ? "" : " ") + std::string(text), opens_text);
  };
}

Splitter metaspace_splitter(std::string marker, Prepend prepend, bool split) {
  return [marker = std::move(marker), prepend, split](std::string_view text, bool opens_text,
                                                      const WordSink& sink) {
    std::string marked = replace_all(text, " ", marker);
    const bool prepends = prepend == Prepend::kAlways || (prepend == Prepend::kFirst && opens_text);
    if (prepends && !marked.starts_with(marker)) marked.insert(0, marker);
    for (size_t at = 0; at < marked.size();) {
      const size_t end =
          std::min(split ? marked.find(marker, at + 1) : marked.size(), marked.size());
      sink(std::string_view(marked).substr(at, end - at), opens_text && at == 0);
      at = end;
    }
  };
}

}  // namespace kvbench

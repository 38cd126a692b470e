#include "text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/utf8.h"

namespace kvbench::text {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

struct Range {
  char32_t first;
  char32_t last;
};

// Hugging Face's tokenizers uses Unicode 9, so it does not normalise the characters in these
// ranges. They hold the combining marks and compositions that were added from then to Unicode 17.
constexpr std::array<Range, 21> kNewer{{
    {0x7fd, 0x7fd},     {0x897, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1aeb},
    {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0x105c9, 0x105e4}, {0x10d24, 0x10f85},
    {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11382, 0x113d0}, {0x1145e, 0x1145e},
    {0x11839, 0x11a99}, {0x11d42, 0x11f42}, {0x1611e, 0x1612f}, {0x16d63, 0x16ff1},
    {0x1e08f, 0x1e6f5},
}};

bool is_newer(char32_t code_point) {
  if (code_point < kNewer.front().first) return false;
  const auto range = std::ranges::lower_bound(kNewer, code_point, {}, &Range::last);
  return range != kNewer.end() && range->first <= code_point;
}

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

void append_decomposed(char32_t code_point, CodePoints& decomposed) {
  std::array<utf8proc_int32_t, 4> parts{};  // Unicode's longest canonical decomposition
  const auto count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code_point), parts.data(), parts.size(),
                              UTF8PROC_DECOMPOSE, nullptr);
  decomposed.insert(decomposed.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering takes quadratic time over a run of marks.
void order_marks(CodePoints& decomposed) {
  for (auto first = decomposed.begin(); first != decomposed.end();) {
    first = std::find_if(first, decomposed.end(), combining_class);
    const auto last = std::find_if_not(first, decomposed.end(), combining_class);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
}

void flush_composed(CodePoints& decomposed, std::string& text) {
  order_marks(decomposed);
  decomposed.resize(
      utf8proc_normalize_utf32(decomposed.data(), std::ssize(decomposed),
                               static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE)));
  for (const char32_t code_point : decomposed) append_code_point(text, code_point);
  decomposed.clear();
}

}  // namespace

std::string to_nfc(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  std::string composed;
  CodePoints pending;
  while (!text.empty()) {
    const char32_t code_point = pop_code_point(text);
    if (is_newer(code_point)) {
      flush_composed(pending, composed);
      append_code_point(composed, code_point);
    } else {
      append_decomposed(code_point, pending);
    }
  }
  flush_composed(pending, composed);
  return composed;
}

}  // namespace kvbench::text

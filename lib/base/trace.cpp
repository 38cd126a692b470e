#include "base/trace.h"

#include <algorithm>

#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// The first line that is not blank keeps its indentation, which counts when code is scored.
void skip_blank_lines(std::string_view& text) {
  const size_t last = text.substr(0, text.find_first_not_of(" \t\r\n")).rfind('\n');
  if (last != kNowhere) take(text, last + 1);
}

std::string_view after_last_trace(std::string_view text) {
  const size_t closing = text.rfind(kTraceClosing);
  if (closing == kNowhere) return text;
  take(text, closing + kTraceClosing.size());
  skip_blank_lines(text);
  return text;
}

}  // namespace

bool leaves_trace_open(std::string_view text) {
  return contains(after_last_trace(text), kTraceOpening);
}

std::string_view answer_in(std::string_view output) {
  const std::string_view rest = after_last_trace(output);
  return rest.substr(0, rest.find(kTraceOpening));
}

size_t find_stop(std::string_view output, std::span<const std::string> stop, bool starts_in_trace) {
  std::string_view rest = output;
  for (bool in_trace = starts_in_trace;; in_trace = true) {
    if (in_trace) {
      take(rest, rest.find(kTraceClosing));
      if (!skip(rest, kTraceClosing)) return kNowhere;
      skip_blank_lines(rest);
    }
    const size_t offset = output.size() - rest.size();
    const std::string_view outside = take(rest, rest.find(kTraceOpening));
    size_t first = kNowhere;
    for (const std::string& piece : stop) first = std::min(first, outside.find(piece));
    if (first != kNowhere) return offset + first;
  }
}

std::string with_open_trace_marked(std::string output) {
  if (!contains(output, kTraceClosing) && !output.starts_with(kTraceOpening)) {
    output.insert(0, kTraceOpening);
  }
  return output;
}

std::string_view trace_end_before(std::string_view tail, std::string_view answer_prefix) {
  const bool has_tags =
      contains(answer_prefix, kTraceOpening) || contains(answer_prefix, kTraceClosing);
  if (!leaves_trace_open(tail) || trim(answer_prefix).empty() || has_tags) return "";
  // After "<think>\n" this makes the empty trace that Qwen3's template writes with thinking off.
  return "\n</think>\n\n";
}

}  // namespace kvbench

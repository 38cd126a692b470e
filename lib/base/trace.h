#pragma once

#include <span>
#include <string>
#include <string_view>

// A reasoning model writes a trace between <think> and </think>. Its answer is what follows.
namespace kvbench {

constexpr std::string_view kTraceOpening = "<think>";
constexpr std::string_view kTraceClosing = "</think>";

// Whether the text ends inside a trace.
bool leaves_trace_open(std::string_view text);

// What follows the last trace, without the blank lines between them. A trace that never closes is
// no part of the answer, and a text without a trace is all answer.
std::string_view answer_in(std::string_view output);

// The offset of the first stop text that lies outside any trace, or npos. The blank lines right
// after a trace are skipped, so that a stop text "\n" does not end the answer before it starts.
size_t find_stop(std::string_view output, std::span<const std::string> stop, bool starts_in_trace);

// Use this if the prompt ended with <think>. An output that never closes that trace gets the
// opening tag too, so that a scorer can tell without the prompt that it holds no answer.
std::string with_open_trace_marked(std::string output);

// If the chat template's `tail` opens a trace, returns the text that closes it before an answer
// prefix. Returns nothing if the tail opens no trace, or if the prefix has tags of its own.
std::string_view trace_end_before(std::string_view tail, std::string_view answer_prefix);

}  // namespace kvbench

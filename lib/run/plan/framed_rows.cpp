#include "run/plan/framed_rows.h"

#include <algorithm>
#include <array>

#include "base/scan.h"
#include "base/trace.h"
#include "base/utf8.h"

namespace kvbench::run {
namespace {

// Gives a marker such as [INST] or <|im_end|>. What follows it differs between copies of one
// template, which may add a system turn, a date or an empty thinking trace.
std::string_view first_marker(std::string_view text) {
  text = trim(text);
  const size_t end = text.find_first_of(">]\n");
  return end == std::string_view::npos ? text : trim(text.substr(0, end + 1));
}

bool starts_like_template(std::string_view context) {
  constexpr std::array<std::string_view, 8> kOpenings{
      "[INST]",      "<|",      "<｜",          "<start_of_turn>",
      "<BOS_TOKEN>", "[gMASK]", "<extra_id_0>", "A chat between a curious user"};
  if (!skip(context, "<s>")) skip(context, "<bos>");
  return std::ranges::any_of(
      kOpenings, [start = trim(context)](std::string_view one) { return start.starts_with(one); });
}

}  // namespace

bool holds_turn_of(const tasks::Sample& sample, const text::Framing& chat, std::string_view bos) {
  std::string_view head = chat.head;
  std::string_view context = sample.context;
  skip(head, bos);
  skip(context, bos);
  const std::string_view opening = first_marker(head);
  const std::string_view ending = first_marker(chat.tail);
  return !opening.empty() && !ending.empty() && trim(context).starts_with(opening) &&
         contains(sample.question + sample.answer_prefix, ending);
}

std::vector<std::string> framing_warnings(std::string_view context, std::string_view answer_prefix,
                                          const text::Framing& framing, std::string_view bos,
                                          bool thinking) {
  std::vector<std::string> warnings;
  const bool is_chat = !framing.head.empty() && framing.head != bos;
  if (is_chat && starts_like_template(context)) {
    warnings.emplace_back(
        R"(the row holds a chat template already, and the model's was put around it; set "chat_template" to "raw" to send it as it is)");
  }
  const bool is_closed = !trace_end_before(framing.tail, answer_prefix).empty();
  if (thinking && is_closed) {
    warnings.emplace_back("thinking is on, but the trace was closed at once for the answer prefix");
  }
  if (!thinking && !is_closed && leaves_trace_open(framing.tail + std::string(answer_prefix))) {
    warnings.emplace_back(
        "thinking cannot be turned off, since the prompt opens a trace; only an answer prefix "
        "closes it");
  }
  return warnings;
}

}  // namespace kvbench::run

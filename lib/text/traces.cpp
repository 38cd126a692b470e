#include "text/traces.h"

#include <algorithm>

#include "base/trace.h"

namespace kvbench::text {
namespace {

// A message of gpt-oss has the header <|start|>ROLE<|channel|>NAME<|message|>. The prompt ends
// inside the first header, after the role.
constexpr std::string_view kHeaderStart = "<|start|>";
constexpr std::string_view kHeaderChannel = "<|channel|>";
constexpr std::string_view kHeaderEnd = "<|message|>";

// Takes a header off the tokens, or all of them if it never ends. Returns whether it is complete
// and names the final channel.
bool take_header(const Tokenizer& tokenizer, std::span<const Token>& tokens) {
  std::string header;
  for (; !tokens.empty() && !header.ends_with(kHeaderEnd); tokens = tokens.subspan(1)) {
    header += tokenizer.piece(tokens[0]);
  }
  return header.ends_with(kHeaderEnd) &&
         header.find(std::string(kHeaderChannel) + "final") != std::string::npos;
}

}  // namespace

std::string decode_with_trace(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  const auto is_mark = [&](Token token) {
    if (!tokenizer.is_special(token)) return false;
    const std::string piece = tokenizer.piece(token);
    if (piece == kHeaderStart || piece == kHeaderChannel)
      return tokenizer.encode(kHeaderEnd).size() == 1;
    return piece == kTraceOpening || piece == kTraceClosing;
  };
  std::string text;
  for (bool in_other_channel = false;;) {
    const size_t plain = std::ranges::find_if(tokens, is_mark) - tokens.begin();
    text += tokenizer.decode(tokens.first(plain));
    tokens = tokens.subspan(plain);
    if (tokens.empty()) return text;
    if (const std::string piece = tokenizer.piece(tokens[0]);
        piece == kTraceOpening || piece == kTraceClosing) {
      text += piece;
      tokens = tokens.subspan(1);
    } else if (take_header(tokenizer, tokens) == in_other_channel) {
      text += in_other_channel ? kTraceClosing : kTraceOpening;
      in_other_channel = !in_other_channel;
    }
  }
}

}  // namespace kvbench::text

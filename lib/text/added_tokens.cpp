#include "text/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "text/spelling.h"

namespace kvbench::text {
namespace {

// Unicode's White_Space, which lacks four separators that Python counts.
bool is_blank(char32_t code_point) {
  return is_whitespace(code_point) && (code_point < 0x1c || code_point > 0x1f);
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), first_bytes_(256) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    first_bytes_[static_cast<unsigned char>(token.content.front())] = true;
  }
}

const AddedToken* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  // The candidates share their first `length` bytes with the text; an exact one sorts first.
  std::span<const AddedToken> candidates = tokens_;
  for (size_t length = 0; length < text.size() && !candidates.empty(); ++length) {
    const auto next_byte = [length](const AddedToken& token) {
      return length < token.content.size() ? static_cast<unsigned char>(token.content[length]) : -1;
    };
    const int byte = static_cast<unsigned char>(text[length]);
    candidates = std::ranges::equal_range(candidates, byte, {}, next_byte);
    if (!candidates.empty() && candidates.front().content.size() == length + 1) {
      longest = &candidates.front();
    }
  }
  return longest;
}

std::vector<Segment> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Segment> segments;
  // The next segment starts here. Like Hugging Face, we also search the stripped whitespace.
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text[at])];
    const AddedToken* token = may_start ? longest_at_start(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(start, at - std::min(at, start));
    segments.push_back({token->strips_left ? trim_end(before, is_blank) : before, token});
    at += token->content.size();
    start = token->strips_right
                ? text.size() - trim_start(text.substr(std::max(at, start)), is_blank).size()
                : at;
  }
  segments.push_back({text.substr(start)});
  return segments;
}

}  // namespace kvbench::text

#include "text/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/utf8.h"

namespace kvbench::text {
namespace {

// Unicode's White_Space, which lacks four separators that Python counts.
bool is_blank(char32_t code_point) {
  return is_whitespace(code_point) && (code_point < 0x1c || code_point > 0x1f);
}

std::string_view without_leading_blanks(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_blank(pop_code_point(rest));) text = rest;
  return text;
}

std::string_view without_trailing_blanks(std::string_view text) {
  size_t end = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (!is_blank(pop_code_point(rest))) end = text.size() - rest.size();
  }
  return text.substr(0, end);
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

std::vector<Stretch> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Stretch> stretches;
  // Of the next stretch. As in Hugging Face's tokenizers, the search goes on in stripped blanks.
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text[at])];
    const AddedToken* token = may_start ? longest_at_start(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(start, at - std::min(at, start));
    stretches.push_back({token->strips_left ? without_trailing_blanks(before) : before, token});
    at += token->content.size();
    start = token->strips_right
                ? text.size() - without_leading_blanks(text.substr(std::max(at, start))).size()
                : at;
  }
  stretches.push_back({text.substr(start)});
  return stretches;
}

}  // namespace kvbench::text

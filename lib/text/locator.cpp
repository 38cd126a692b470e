#include "text/locator.h"

#include <algorithm>
#include <string_view>

#include "base/utf8.h"

namespace kvbench::text {
namespace {

std::string spell_out(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token);
  return text;
}

}  // namespace

Locator::Locator(const Tokenizer& tokenizer, const Tokens& prompt) : tokenizer_(&tokenizer) {
  ends_.reserve(prompt.size());
  for (const Token token : prompt) ends_.push_back((text_ += tokenizer.piece(token)).size());
}

void Locator::search_between(const Tokens& before, const Tokens& through) {
  stretches_.push_back(
      {spell_out(*tokenizer_, before).size(), spell_out(*tokenizer_, through).size()});
}

std::vector<int32_t> Locator::find(const std::vector<std::string>& pieces) const {
  std::vector<int32_t> positions;
  for (const std::string& piece : pieces) {
    const std::string wanted(trim(spell_out(*tokenizer_, tokenizer_->encode(piece))));
    if (wanted.empty()) continue;
    for (const Stretch& stretch : stretches_) {
      const std::string_view text = std::string_view(text_).substr(0, stretch.end);
      for (size_t at = text.find(wanted, stretch.begin); at != std::string_view::npos;
           at = text.find(wanted, at + wanted.size())) {
        const int32_t last = token_at(at + wanted.size() - 1);
        for (int32_t token = token_at(at); token <= last; ++token) positions.push_back(token);
      }
    }
  }
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return positions;
}

int32_t Locator::token_at(size_t offset) const {
  return static_cast<int32_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
}

}  // namespace kvbench::text

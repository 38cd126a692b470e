#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/tokens.h"
#include "text/tokenizer.h"

namespace kvbench::text {

// Finds the tokens of a prompt that overlap a piece of text.
class Locator {
 public:
  // The tokenizer must outlive this object.
  Locator(const Tokenizer& tokenizer, const Tokens& prompt);

  // Adds a stretch of the prompt to what is searched. The prompt's text starts with that of
  // `before` and with that of `through`, and the stretch is what the second has beyond the first.
  void search_between(const Tokens& before, const Tokens& through);

  // The ascending positions of every occurrence of any of the pieces. A blank piece has none.
  [[nodiscard]] std::vector<int32_t> find(const std::vector<std::string>& pieces) const;

 private:
  struct Stretch {
    size_t begin;
    size_t end;
  };

  [[nodiscard]] int32_t token_at(size_t offset) const;

  const Tokenizer* tokenizer_;
  std::string text_;          // of the prompt, as the tokenizer normalised it
  std::vector<size_t> ends_;  // the offset at which each token ends
  std::vector<Stretch> stretches_;
};

}  // namespace kvbench::text

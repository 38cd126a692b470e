#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tokens.h"

namespace kvbench::text {

// A token that is found in the text before the text is split into words.
struct AddedToken {
  Token id = 0;
  std::string content;
  bool special = false;
  bool normalized = false;    // it is looked for after normalisation
  bool strips_left = false;   // it swallows the whitespace before it
  bool strips_right = false;  // and after it
};

// Text without added tokens, and the one that follows it, if any does.
struct Stretch {
  std::string_view text;
  const AddedToken* next = nullptr;
};

class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // Takes the leftmost token, and of those the longest. Stretches may be empty.
  [[nodiscard]] std::vector<Stretch> split(std::string_view text) const;

 private:
  [[nodiscard]] const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::vector<bool> first_bytes_;
};

}  // namespace kvbench::text

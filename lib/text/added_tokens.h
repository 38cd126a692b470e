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

// A piece of text without added tokens, and the added token that follows it, if any.
struct Segment {
  std::string_view text;
  const AddedToken* next = nullptr;
};

class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // Splits at the leftmost token, and prefers the longest one there. Segments may be empty.
  [[nodiscard]] std::vector<Segment> split(std::string_view text) const;

 private:
  [[nodiscard]] const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::vector<bool> first_bytes_;
};

}  // namespace kvbench::text

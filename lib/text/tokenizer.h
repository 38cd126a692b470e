#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/tokens.h"

namespace kvbench::text {

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Adds no special token, but the text of one becomes its id. `text` is valid UTF-8.
  [[nodiscard]] virtual Tokens encode(std::string_view text) const = 0;
  // Leaves special tokens out, and gives U+FFFD for bytes that are not UTF-8.
  [[nodiscard]] virtual std::string decode(std::span<const Token> tokens) const = 0;
  // The bytes that one token stands for, a special token's text included; empty if it is unknown.
  [[nodiscard]] virtual std::string piece(Token token) const = 0;
  [[nodiscard]] virtual bool is_special(Token token) const = 0;
};

}  // namespace kvbench::text

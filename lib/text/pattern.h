#pragma once

#include <memory>
#include <string_view>
#include <utility>

struct pcre2_real_code_8;

namespace kvbench::text {

// What a tokenizer splits on. It never matches empty text.
class Pattern {
 public:
  // The expression is written for Oniguruma. Throws InputError if it does not compile, or uses
  // syntax that PCRE2 may read otherwise.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // The first match at or after `from`, or (size, size) if there is none. `text` is valid UTF-8.
  [[nodiscard]] std::pair<size_t, size_t> find(std::string_view text, size_t from) const;

 private:
  Pattern(std::string_view source, bool is_literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace kvbench::text

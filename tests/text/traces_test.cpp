#include "text/traces.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "base/trace.h"

namespace kvbench::text {
namespace {

// Each byte is a token, and the special tokens follow from 256 on.
class BytesAndMarks : public Tokenizer {
 public:
  explicit BytesAndMarks(std::vector<std::string> marks) : marks_(std::move(marks)) {}

  [[nodiscard]] Tokens encode(std::string_view text) const override {
    Tokens tokens;
    for (; !text.empty(); text.remove_prefix(piece(tokens.back()).size())) {
      const auto mark = std::ranges::find_if(
          marks_, [&](const std::string& own) { return text.starts_with(own); });
      tokens.push_back(mark == marks_.end() ? Token{text[0]}
                                            : static_cast<Token>(256 + (mark - marks_.begin())));
    }
    return tokens;
  }
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) text += is_special(token) ? "" : piece(token);
    return text;
  }
  [[nodiscard]] std::string piece(Token token) const override {
    return is_special(token) ? marks_.at(token - 256) : std::string(1, static_cast<char>(token));
  }
  [[nodiscard]] bool is_special(Token token) const override { return token >= 256; }

  [[nodiscard]] std::string traced(std::string_view output) const {
    return decode_with_trace(*this, encode(output));
  }

 private:
  std::vector<std::string> marks_;
};

}  // namespace

TEST_CASE("only the final channel of gpt-oss is the answer") {
  const BytesAndMarks harmony({"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"});
  const std::string analysis = "<|channel|>analysis<|message|>The final one is 7?";
  const std::string next = "<|end|><|start|>assistant";
  const std::string whole =
      harmony.traced(analysis + next + "<|channel|>final<|message|>42<|return|>");
  CHECK(whole == "<think>The final one is 7?</think>42");
  CHECK(answer_in(whole) == "42");
  CHECK(harmony.traced("<|channel|>final<|message|>42<|return|>") == "42");
  CHECK(harmony.traced("42<|return|>") == "42");
  // An output that never reaches the final channel has no answer.
  for (const std::string& end : {std::string(), next, next + "<|channel|>final",
                                 next + "<|channel|>commentary<|message|>7"}) {
    CHECK(answer_in(harmony.traced(analysis + end)).empty());
  }
}

TEST_CASE("the tags of a trace stay, and other models' special tokens go") {
  const BytesAndMarks other({"<think>", "</think>", "<|start|>"});
  CHECK(other.traced("<think>a</think>b<|start|>c") == "<think>a</think>bc");
}

}  // namespace kvbench::text

#include "text/chat.h"

#include <doctest/doctest.h>

#include "support/scratch.h"

namespace kvbench::text {
namespace {

// A token for each byte, but one for "xy". '^' and '$' are special.
class Letters : public Tokenizer {
 public:
  [[nodiscard]] Tokens encode(std::string_view text) const override {
    Tokens tokens;
    while (!text.empty()) {
      tokens.push_back(text.starts_with("xy") ? kPair : text.front());
      text.remove_prefix(tokens.back() == kPair ? 2 : 1);
    }
    return tokens;
  }
  // Shows every token, and the pair as "*".
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const override {
    return {tokens.begin(), tokens.end()};
  }
  [[nodiscard]] std::string piece(Token token) const override {
    return token == kPair ? "xy" : std::string(1, static_cast<char>(token));
  }
  [[nodiscard]] bool is_special(Token token) const override { return token == '^' || token == '$'; }

 private:
  static constexpr Token kPair = '*';
};

const Letters kLetters;
const Framing kFraming{.head = "^u", .tail = "$"};
using Positions = std::vector<int32_t>;
using enum Protocol;
using enum Truncation;

Prompt ask(std::string_view context, const Question& question, const PromptOptions& options = {},
           const Framing& framing = kFraming) {
  return FramedContext(kLetters, framing, context).ask(question, options);
}

std::string show(const Prompt& prompt) {
  return kLetters.decode(prompt.context) + "|" + kLetters.decode(prompt.question);
}

}  // namespace

TEST_CASE("the protocol decides what is compressed, and what is tokenised together") {
  CHECK(show(ask("ax", {"y?", "P"}, {kQuestionHidden})) == "^uax|y?$P");
  CHECK(show(ask("ax", {"y?", "P"}, {kQuestionVisible})) == "^ua*?|$P");
  CHECK(show(ask("ax", {"y?", "P"}, {kWholePrompt})) == "^ua*?$P|");
  CHECK(show(ask("a##", {})) == "^ua##|$");
  CHECK(framing_overhead(kLetters, kFraming) == 3);
}

TEST_CASE("a template that trims takes only the whitespace that starts the turn") {
  const Framing trims{.head = "^", .tail = "$", .trims = true};
  CHECK(show(ask(" \na ", {" q ", ""}, {}, trims)) == "^a | q $");
  CHECK(show(ask(" ", {" q ", ""}, {kQuestionVisible}, trims)) == "^q |$");
  CHECK(show(ask(" a", {})) == "^u a|$");
}

TEST_CASE("only the whole prompt loses the whitespace that ends the turn") {
  const Framing both{.head = "^", .tail = "$", .trims = true, .trims_end = true};
  CHECK(show(ask(" a ", {"q: \u3000\n", " P "}, {kWholePrompt}, both)) == "^a q:$ P |");
  CHECK(show(ask("a \n", {" ", ""}, {kWholePrompt}, both)) == "^a$|");
  CHECK(show(ask("a", {"q ", ""}, {kQuestionHidden}, both)) == "^a|q $");
  CHECK(show(ask("a", {"q ", ""}, {kWholePrompt})) == "^uaq $|");
}

TEST_CASE("truncation cuts the context and never the question") {
  const auto cut = [](Protocol protocol, int64_t limit, Truncation truncation) {
    const Prompt prompt = ask("01234567", {"q?", "P"}, {protocol, limit, truncation});
    return fmt::format("{} {}", show(prompt), prompt.tokens_cut);
  };
  CHECK(cut(kQuestionHidden, 10, kError) == "^u01234567|q?$P 0");
  CHECK(cut(kQuestionHidden, 7, kEnd) == "^u01234|q?$P 3");
  CHECK(cut(kQuestionHidden, 7, kMiddle) == "^u01567|q?$P 3");
  CHECK(cut(kQuestionVisible, 7, kEnd) == "^u012q?|$P 5");
  CHECK(cut(kQuestionVisible, 7, kMiddle) == "^u017q?|$P 5");
  CHECK(cut(kWholePrompt, 7, kEnd) == "^u0q?$P| 7");
  CHECK(cut(kWholePrompt, 7, kMiddle) == "^u0q?$P| 7");
  CHECK(error_of([&] {
          cut(kQuestionHidden, 9, kError);
        }).starts_with("the context has 10 tokens, over the limit of 9"));
  CHECK(error_of([&] { cut(kWholePrompt, 4, kEnd); }) ==
        "the question takes 4 tokens, which leaves no context within the limit of 4");
  CHECK(show(ask("012x", {"y?", ""}, {kQuestionVisible, 5, kEnd})) == "^u0*?|$");
}

TEST_CASE("evidence is found in the context alone, and follows a cut") {
  CHECK(ask("u-axyb-u", {"u", "", {"u", "yb", "absent", " "}}, {kWholePrompt}).evidence ==
        Positions{2, 5, 6, 8});
  CHECK(ask("abx", {"ya", "", {"a", "x"}}, {kQuestionVisible}).evidence == Positions{2, 4});
  CHECK(ask("01234567", {"", "", {"12", "6"}}, {kQuestionHidden, 7, kMiddle}).evidence ==
        Positions{3, 5});
}

TEST_CASE("special-token text is reported wherever the user wrote it") {
  for (const Protocol protocol : {kQuestionHidden, kQuestionVisible, kWholePrompt}) {
    CHECK_FALSE(ask("a", {"q", "P"}, {protocol}).has_special_text);
    CHECK(ask("a$", {"q", "P"}, {protocol}).has_special_text);
    CHECK(ask("a", {"^", "P"}, {protocol}).has_special_text);
    CHECK(ask("a", {"q", "$"}, {protocol}).has_special_text);
  }
}

TEST_CASE("a prompt needs a token to prefill") {
  const Framing bare{.head = "", .tail = "\n"};
  CHECK(show(ask("a", {}, {}, bare)) == "a|\n");
  CHECK(error_of([&] { ask("", {"q", ""}, {}, bare); }).starts_with("the context is empty"));
}

TEST_CASE("protocols and truncations have the names that configs use") {
  CHECK(parse_protocol("whole_prompt") == kWholePrompt);
  CHECK(parse_truncation("middle") == kMiddle);
  CHECK(error_of([] { parse_protocol("question_hiden"); }) ==
        R"(unknown protocol "question_hiden"; did you mean "question_hidden"?)");
}

}  // namespace kvbench::text

#include <doctest/doctest.h>

#include <string>

#include "base/json.h"
#include "support/model_files.h"
#include "support/scratch.h"
#include "text/tokenizer_files.h"

namespace kvbench::text {
namespace {

// Counts the cases that differ from the reference's, and shows the first.
void check_cases(const Tokenizer& tokenizer, const std::string& name) {
  const Json cases = Json::parse(read_bytes(test_model_file("tokenizers/" + name + ".cases.json")));
  REQUIRE(cases.at("encode").size() > 400);
  REQUIRE(cases.at("decode").size() > 400);
  int wrong = 0;
  for (const Json& pair : cases.at("encode")) {
    const Json ids = tokenizer.encode(pair[0].get<std::string>());
    if (ids != pair[1] && ++wrong == 1) {
      MESSAGE(excerpt(pair[0]), " gives ", excerpt(ids), ", not ", excerpt(pair[1]));
    }
  }
  for (const Json& pair : cases.at("decode")) {
    const Json text = tokenizer.decode(pair[0].get<Tokens>());
    if (text != pair[1] && ++wrong == 1) {
      MESSAGE(excerpt(pair[0]), " gives ", excerpt(text), ", not ", excerpt(pair[1]));
    }
  }
  CHECK_MESSAGE(wrong == 0, name);
}

std::unique_ptr<Tokenizer> trained(const std::string& name) {
  return parse_tokenizer_json(read_bytes(test_model_file("tokenizers/" + name + ".json")));
}

std::unique_ptr<Tokenizer> trained_sentencepiece(std::string_view settings) {
  return parse_sentencepiece(read_bytes(test_model_file("tiny_spm/tokenizer.model")), settings);
}

std::string pieces(const Tokenizer& tokenizer, std::string_view text) {
  std::string joined;
  for (const Token token : tokenizer.encode(text)) joined += tokenizer.piece(token);
  return joined;
}

std::string patched(std::string_view patch) {
  Json document = Json::parse(R"({
    "added_tokens": [{"id": 6, "content": "<s>", "special": true}],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "bc": 3, "ab": 4, "aa": 5},
              "merges": ["b c", "a b", "a a"]},
    "decoder": {"type": "Fuse"}})");
  document.merge_patch(Json::parse(patch));
  return document.dump();
}

std::string refusal(std::string_view patch) {
  return error_of([&] { parse_tokenizer_json(patched(patch)); });
}

std::string pattern_refusal(std::string_view pattern) {
  const Json split{{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
  return refusal(Json{{"pre_tokenizer", split}}.dump());
}

}  // namespace

TEST_CASE("BPE merges by rank, and from the left among equals") {
  const auto tokenizer = parse_tokenizer_json(patched("{}"));
  CHECK(tokenizer->encode("abc") == Tokens{0, 3});
  CHECK(tokenizer->encode("aab") == Tokens{0, 4});
  CHECK(tokenizer->encode("aaa") == Tokens{5, 0});
  CHECK(tokenizer->encode("a<s>b") == Tokens{0, 6, 1});
  CHECK(tokenizer->decode(Tokens{4, 6, -1, 99, 2}) == "abc");
  CHECK(tokenizer->piece(6) == "<s>");
  CHECK(tokenizer->piece(99).empty());
}

TEST_CASE("in a long word too, a merge makes way for the earlier one that it allows") {
  // Each ab takes the next a before the next ab can form.
  const auto tokenizer = parse_tokenizer_json(
      patched(R"({"model": {"vocab": {"aba": 7}, "merges": ["ab a", "a b"]}})"));
  for (const int repeats : {2, 5000}) {
    std::string word;
    Tokens expected;
    for (int i = 0; i < repeats; ++i) {
      word += "abab";
      expected.insert(expected.end(), {7, 1});
    }
    CHECK((tokenizer->encode(word) == expected));
  }
}

TEST_CASE("ids and decoded text equal those of Hugging Face's tokenizers") {
  for (const char* name :
       {"smollm", "llama3", "mistral", "mistral_nemo", "qwen", "phi3", "phi4", "gemma",
        "uneven_splits", "nfc", "partial_fallback", "fused_unknowns", "single_unknowns"}) {
    check_cases(*trained(name), name);
  }
}

TEST_CASE("ids and decoded text equal those of sentencepiece") {
  for (const std::string name : {"llama2", "bpe", "unigram"}) {
    const std::string model = read_bytes(test_model_file("tokenizers/" + name + ".model"));
    check_cases(*parse_sentencepiece(model, "{}"), name);
  }
}

TEST_CASE("sentencepiece gives text after an added token a prefix only in legacy mode") {
  const std::string added = R"({"added_tokens": [{"id": 1, "content": "<s>", "special": true},
                                                 {"id": 1000, "content": "<tool>"}])";
  const auto plain = trained_sentencepiece(added + "}");
  const auto legacy = trained_sentencepiece(added + R"(, "prefix_after_added_token": true})");
  CHECK(plain->encode("<s><tool>") == Tokens{1, 1000});
  CHECK(pieces(*plain, "the<s>the") == " the<s>the");
  CHECK(pieces(*legacy, "the<s>the") == " the<s> the");
  CHECK(plain->decode(plain->encode("the<s> sea<tool> \u6771")) == "the sea<tool> \u6771");
  CHECK(plain->decode(Tokens{-1, 2, 1001}).empty());
}

TEST_CASE("a megabyte without a break survives a round trip") {
  const auto tokenizer = trained("llama3");
  for (const char letter : {'e', ' ', '\n', '.'}) {
    const std::string text(1 << 20, letter);
    CHECK((tokenizer->decode(tokenizer->encode(text)) == text));
  }
}

TEST_CASE("text that is not UTF-8 is refused") {
  CHECK(error_of([] { (void)trained("smollm")->encode("a\xff"); }).find("invalid UTF-8") !=
        std::string::npos);
}

TEST_CASE("an unsupported tokenizer feature is refused by name") {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"model": {"type": "Unigram"}})", R"(the model "Unigram")"},
      {R"({"model": {"dropout": 0.1}})", R"(the BPE option "dropout")"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", R"(the BPE option "end_of_word_suffix")"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]}})",
       R"(the normalizer "NFKC")"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "a"}, "content": ""}})",
       R"(the pattern of Replace "Regex")"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(the pre-tokenizer "Whitespace")"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})",
       R"(the Split behavior "Contiguous")"},
      {R"({"decoder": {"type": "WordPiece"}})", R"(the decoder step "WordPiece")"},
      {R"({"added_tokens": [{"id": 6, "content": "x", "single_word": true}]})",
       R"(the added-token option "single_word")"},
  };
  for (const auto& [patch, feature] : cases) {
    CHECK(refusal(patch) == "tokenizer.json: " + feature + " is not supported");
  }
}

TEST_CASE("a split pattern is refused where PCRE2 and Oniguruma may disagree") {
  const std::pair<std::string, std::string> cases[] = {
      {R"(\p{N}{1,3}+)", "}+"},
      {R"(\p{Han}+)", R"(\p{Han})"},
      {R"(a\Kb)", R"(\K)"},
      {R"(\h)", R"(\h)"},
      {"(?m:a.)", "(?m"},
      {"[a&&b]", "&&"},
      {"[a[b]]", "[ within ["},
      {"a(*SKIP)b", "(*"},
      {"a\\", "\\"},
  };
  for (const auto& [pattern, part] : cases) {
    CHECK(pattern_refusal(pattern) ==
          "tokenizer.json: " + part + " in a split pattern is not supported");
  }
  CHECK(pattern_refusal("a*") ==
        R"(tokenizer.json: a split pattern that matches "" is not supported)");
}

TEST_CASE("steps that would multiply the text are refused") {
  const Json doubling{{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  const auto chain = [&](size_t steps) {
    const Json sequence{{"type", "Sequence"}, {"normalizers", Json::array_t(steps, doubling)}};
    return Json{{"normalizer", sequence}}.dump();
  };
  CHECK(parse_tokenizer_json(patched(chain(6)))->encode("a") == Tokens(32, 5));
  CHECK(refusal(chain(7)) == "tokenizer.json: the normalizers can make text over 64 times as long");
  CHECK(refusal(chain(17)) == "tokenizer.json: there are over 16 normalizers");
  CHECK(refusal(R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "  "}})") ==
        R"(tokenizer.json: "replacement" must be one character)");
}

TEST_CASE("a damaged tokenizer file is an input error") {
  CHECK(refusal(R"({"model": {"merges": ["c a"]}})") ==
        R"(tokenizer.json: the merge of "c" and "a" is not in the vocabulary)");
  CHECK(refusal(R"({"model": {"vocab": {"d": -1}}})") ==
        "tokenizer.json: a token's id must be an integer from 0 to 4194303");
  CHECK(refusal(R"({"model": {"vocab": null}})") == "tokenizer.json: key 'vocab' not found");
  CHECK(refusal(R"({"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1e300, "stop": 0}]}})") ==
        R"(tokenizer.json: "start" must be a count)");
  CHECK(pattern_refusal("(a") ==
        "tokenizer.json: the split pattern is not valid: missing closing parenthesis");
  CHECK(error_of([] { parse_tokenizer_json("{\"model\""); }).starts_with("tokenizer.json: parse"));
  CHECK(error_of([] { parse_sentencepiece("not a model", "{}"); }) ==
        "tokenizer.model: it is not a sentencepiece model");
}

}  // namespace kvbench::text

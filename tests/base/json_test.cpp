#include "base/json.h"

#include <doctest/doctest.h>

#include "base/json_input.h"
#include "base/params.h"
#include "base/random.h"
#include "support/scratch.h"

namespace kvbench {
namespace {

std::string refusal(std::string_view text, JsonOptions options = {}) {
  return error_of([&] { parse_json(text, "f", options); });
}

TEST_CASE("JSON keeps its values and the order of its keys") {
  const std::string text =
      R"({"z":[1,-2,0.5,null,true],"a":{"z":"😀"},"big":18446744073709551615})";
  CHECK(dump_json(parse_json(text, "f")) == text);
  CHECK(parse_json(R"("\ud83d\ude00")", "f").get<std::string>() == "😀");
  CHECK(dump_json(parse_json("/* a */ [1, // b\n \"//\"]", "f", {.allow_comments = true})) ==
        R"([1,"//"])");
  const Scratch scratch;
  CHECK(dump_json(read_json(scratch.write("f", "\xef\xbb\xbf[1,\r\n2]"))) == "[1,2]");
}

TEST_CASE("faults in JSON are named in plain words, with line and column") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{\"é\": 1,\n \"é\": 2}", R"(f:2:2: the key "\u00e9" appears twice)"},
      {R"({"a": 1 "b\"": 2})", "f:1:9: expected a comma or }"},
      {"[1 234]", "f:1:4: expected a comma or ]"},
      {"[1,\n]", "f:1:3: remove this comma before the closing ]"},
      {R"({"a": 1, })", "f:1:8: remove this comma before the closing }"},
      {R"({"a" 1})", "f:1:6: expected a colon after the key"},
      {R"({"a": })", "f:1:7: expected a value"},
      {"{1: 2}", "f:1:2: expected a key in double quotes"},
      {"{name: 2}", R"(f:1:2: unexpected "name"; keys and texts need double quotes)"},
      {"{'a': 1}", "f:1:2: keys and texts need straight double quotes (\")"},
      {"[“a”]", "f:1:2: keys and texts need straight double quotes (\")"},
      {"[True]", "f:1:2: write true for True"},
      {"[None]", "f:1:2: write null for None"},
      {"[NaN]", "f:1:2: JSON has no NaN"},
      {"[\u00a01]", "f:1:2: unexpected character U+00A0"},
      {"\uff5b}", "f:1:1: unexpected character U+FF5B"},
      {"[1.]", "f:1:2: invalid number"},
      {"[1e999]", "f:1:2: the number is too large"},
      {"[1] // a", "f:1:5: such a comment is not allowed here"},
      {"{} {}", "f:1:4: more follows the JSON value"},
      {"[[1]", "f:1:5: the JSON ends too early; is a } or ] missing?"},
      {"", "f:1:1: there is no JSON here"},
      {"[\"ab\n\"]", R"(f:1:2: this text is not closed on its line; write \n for a new line)"},
      {"\"a\tb\"", R"(f:1:3: a tab or control character in a text must be written \u0009)"},
      {R"("C:\data")", R"(f:1:4: invalid escape; write \\ for a backslash)"},
      {R"("a\ud83d b")", R"(f:1:3: a lone surrogate: a \u escape gives only half of a character)"},
      {R"("\ude00")", R"(f:1:2: a lone surrogate: a \u escape gives only half of a character)"},
      {"\"\xed\xa0\xbd\"", "f:1:2: invalid UTF-8 (byte 0xED); save the text as UTF-8"},
      {std::string("{}\0x", 4), "f:1:3: unexpected zero byte"},
  };
  for (const auto& [text, message] : cases) CHECK(refusal(text) == message);
  CHECK(refusal("[,]", {.first_line = 7}) == "f:7:2: expected a value");
}

TEST_CASE("JSON may be nested 64 deep") {
  CHECK(refusal(std::string(64, '[') + std::string(64, ']')) == "no error");
  CHECK(refusal(std::string(1'000'000, '[')) == "f:1:65: nested deeper than 64 levels");
}

TEST_CASE("damaged JSON is accepted exactly when nlohmann accepts it, and then read alike") {
  const std::string clean =
      R"({"first": [1.5e3, -2, true], /*c*/ "other": {"é\n\ud83d\ude00": null}})";
  const std::string marks = "\"\\{}[],:/*-e0u \n\xef";
  Random random(3);
  for (int round = 0; round < 3000; ++round) {
    std::string text = clean;
    for (int64_t edits = 1 + random.below(3); edits > 0; --edits) {
      text[random.below(std::ssize(text))] = marks[random.below(std::ssize(marks))];
    }
    if (round % 4 == 0) text.resize(random.below(std::ssize(text)));
    const JsonOptions options{.allow_comments = true};
    const Json expected = Json::parse(text, nullptr, false, /*ignore_comments=*/true);
    const std::string message = refusal(text, options);
    CAPTURE(text);
    if (expected.is_discarded()) {
      CHECK(message.starts_with("f:"));
    } else if (message.find("invalid UTF-8") == std::string::npos) {
      CHECK(dump_json(parse_json(text, "f", options)) == dump_json(expected));
    }
  }
}

struct Declared {
  int64_t window = 8;
  double share = 0.5;
  std::optional<int64_t> limit;
  std::vector<int64_t> layers;
  std::string mode = "mean";
  bool exact = false;
  Params params;

  Declared() {
    params.add("window", window, at_least(1), "How many.");
    params.add("share", share, kBelowOne, "How much.");
    params.add("limit", limit, between(1, 9), "At most.");
    params.add("layers", layers, at_least(0), "Which.");
    params.add("mode", mode, Choices{"mean", "first"}, "How.");
    params.add("exact", exact, "Whether.");
  }

  std::string apply(std::string_view text) const {
    return error_of([&] { params.apply("p", parse_json(text, "f")); });
  }
};

TEST_CASE("parameters are set from JSON and keep their defaults otherwise") {
  const Declared declared;
  CHECK(declared.apply(R"({"window": 4.0, "layers": 3, "exact": true})") == "no error");
  CHECK(dump_json(declared.params.values()) ==
        R"({"window":4,"share":0.5,"limit":null,"layers":[3],"mode":"mean","exact":true})");
  CHECK(declared.params.entries()[0].default_text == "8");
  CHECK(declared.params.entries()[0].accepts == "an integer, at least 1");
  CHECK(call_text(parse_json(R"([1.0, "a", [0.25, true]])", "f")) == "[1,a,[0.25,true]]");
}

TEST_CASE("a bad parameter is named with what is allowed") {
  Declared declared;
  CHECK(declared.apply(R"({"window": 0})") == "p: window must be at least 1, got 0");
  CHECK(declared.apply(R"({"window": 1.5})") == "p: window must be an integer, got 1.5");
  CHECK(declared.apply(R"({"window": "4"})") == R"(p: window must be an integer, got "4")");
  CHECK(declared.apply(R"({"window": 1e30})") ==
        "p: window must be an integer below 2^53, got 1e+30");
  CHECK(declared.apply(R"({"share": 1})") == "p: share must be at least 0 and below 1, got 1");
  CHECK(declared.apply(R"({"layers": [1, -1]})") == "p: layers must be at least 0, got -1");
  CHECK(declared.apply(R"({"exact": 1})") == "p: exact must be true or false, got 1");
  CHECK(declared.apply(R"({"mode": "frist"})") ==
        R"(p: mode must be one of mean, first, got "frist"; did you mean "first"?)");
  CHECK(declared.apply(R"({"windw": 1})") == R"(p: unknown key "windw"; did you mean "window"?)");
  CHECK(declared.apply("[]") == "p: must be an object, got []");
  declared.params.require();
  CHECK(declared.apply("{}") == "p: exact is required. Whether.");
}

TEST_CASE("the schema states what the checks enforce") {
  const Json schema = Declared().params.schema();
  CHECK(dump_json(schema["additionalProperties"]) == "false");
  CHECK(dump_json(schema["properties"]["share"]) ==
        R"({"type":"number","minimum":0.0,"exclusiveMaximum":1.0,"description":"How much."})");
  CHECK(dump_json(schema["properties"]["mode"]["enum"]) == R"(["mean","first"])");
}

}  // namespace
}  // namespace kvbench

#include "base/json.h"

#include <doctest/doctest.h>

#include "base/json_input.h"
#include "base/params.h"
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

// The column is that of the last character that the parser read.
TEST_CASE("faults in JSON are named with line, column and cause") {
  const std::vector<std::array<std::string, 3>> cases{
      {"{\"é\": 1,\n \"é\": 2}", "f:2:4: ", R"(the key "\u00e9" appears twice)"},
      {R"([{"a": {"a": 1}, "b": [{"a": 2}], "a": 3}])", "f:1:37: ", R"("a" appears twice)"},
      {R"({"a": 1 "b": 2})", "f:1:11: ", "unexpected string literal; expected '}'"},
      {"[1,\n]", "f:2:1: ", "unexpected ']'; expected '[', '{', or a literal"},
      {"{'a': 1}", "f:1:2: ", "object key - invalid literal"},
      {"[1e999]", "f:1:7: ", "number overflow parsing '1e999'"},
      {"[1] // a", "f:1:5: ", "invalid literal"},
      {"{} {}", "f:1:4: ", "expected end of input"},
      {"[[1]", "f:1:4: ", "unexpected end of input; expected ']'"},
      {"", "f:1:1: ", "check that your input string or stream contains the expected JSON"},
      {R"("C:\data")", "f:1:5: ", "forbidden character after backslash"},
      {R"("\ude00")", "f:1:7: ", "must follow U+D800..U+DBFF"},
      {"\"" + std::string(1000, 'x'), "f:1:1001: ", "missing closing quote"},
      {"\"\xed\xa0\xbd\"", "f:1:2: ", "invalid UTF-8 (byte 0xED); save the text as UTF-8"},
      {std::string("{}\0x", 4), "f:1:3: ", "unexpected zero byte"},
  };
  for (const auto& [text, place, cause] : cases) {
    const std::string message = refusal(text);
    CAPTURE(message);
    CHECK(message.starts_with(place));
    CHECK(message.ends_with(cause));
  }
  CHECK(refusal("[,]", {.first_line = 7}).starts_with("f:7:2: syntax error"));
  CHECK(refusal(R"([{"a": {"a": 1}}, {"a": 2}])") == "no error");
}

TEST_CASE("an object with too many keys is refused") {
  std::string text = "{";
  for (size_t key = 0; key <= kMostJsonKeys; ++key) text += fmt::format("\n\"{}\":0,", key);
  CHECK(refusal(text) == "f:100002:8: more than 100000 keys");
}

TEST_CASE("JSON may be nested 64 deep") {
  CHECK(refusal(std::string(64, '[') + std::string(64, ']')) == "no error");
  CHECK(refusal(std::string(1'000'000, '[')) == "f:1:65: nested deeper than 64 levels");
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

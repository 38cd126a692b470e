#include <doctest/doctest.h>

#include "base/io/files.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/table/literal.h"
#include "base/table/table_file.h"
#include "support/scratch.h"

namespace kvbench {
namespace {

using Texts = std::vector<std::string>;

// Each row as "line a|b", or the refusal.
Texts rows_of(const char* name, std::string_view text) {
  const Scratch scratch;
  Texts rows;
  const std::string refusal = scratch.error_in([&] {
    const TableFile table(scratch.write(name, text), {.columns = {"a", "b"}});
    table.scan([&](const Row& row, const RowPlace& place) {
      rows.push_back(fmt::format("{} {}|{}", place.line, row.text("a"), row.text("b")));
      table.revisit(place, [&](const Row& again) { CHECK(again.text("b") == row.text("b")); });
      return true;
    });
  });
  return refusal == "no error" ? rows : Texts{refusal};
}

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

TEST_CASE("NumPy's lists have no commas, and Python's escapes") {
  const auto cell = [](std::string_view text) { return dump_json(parse_list_cell(text)); };
  CHECK(cell("['a' \"b's\"\n 'c d']") == R"(["a","b's","c d"])");
  CHECK(cell(R"(['it\'s', '\n\xe9\u4e2d\\', 7, '\ud83d\ude00'])") ==
        R"(["it's","\né中\\",7,"😀"])");
  CHECK(cell("[ 1 -2.5]") == "[1,-2.5]");
  for (const char* text : {"plain", "[1] Smith", "[sic]", "[1] [2]", "[1-3]", "[...]", "[e]"}) {
    CHECK(cell(text) == dump_json(text));
  }
  CHECK(error_of([&] { cell("['a' ... 'z']"); }).starts_with("NumPy left out"));
  CHECK(error_of([&] { cell("[1 2 ... 9]"); }).starts_with("NumPy left out"));
  CHECK(error_of([&] { cell("['a]"); }) == "a quoted text never ends");
}

TEST_CASE("a Python dict is parsed, never run") {
  CHECK(dump_json(parse_literal(" {'a': (None, True), 2: \"b\",}\n")) ==
        R"({"a":[null,true],"2":"b"})");
  CHECK(error_of([] { parse_literal("{'a': open('f')}"); }).starts_with("unexpected \"open("));
  CHECK(error_of([] { parse_literal("{'a': 1} or so"); }) == "more follows the value");
  CHECK(error_of([] { parse_literal(std::string(65, '[')); }) == "nested deeper than 64 levels");
}

TEST_CASE("a table's separator and header are found") {
  CHECK(rows_of("t.csv", "a,b\n\"1,\n\"\"\",2\n\n3,\n") == Texts{"2 1,\n\"|2", "5 3|"});
  CHECK(rows_of("t.csv", "Export, \"May\nB;A\n1,5;2") == Texts{"3 2|1,5"});
  CHECK(rows_of("t.csv", "a, b\n1, \"2, 3\"") == Texts{"2 1|2, 3"});
  CHECK(rows_of("t.csv", "a,b,,\n1,2,,\na,b,,\n3,4\n") == Texts{"2 1|2", "4 3|4"});
  CHECK(rows_of("t.tsv", "a\tb\n\"Yes\" she said\t2") == Texts{"2 \"Yes\" she said|2"});
  CHECK(rows_of("t.json", "[{\"a\": \"],\", \"b\": 1},\n {\"A\": 2, \"b\": 3}]") ==
        Texts{"1 ],|1", "2 2|3"});
}

TEST_CASE("a list may be wrapped in an object, unless that object is a row") {
  CHECK(rows_of("t.json", "{\"é\": [1], \"data\": [\n{\"a\": \"é\", \"b\": 2}], \"n\": 1}") ==
        Texts{"2 é|2"});
  const std::string row = "{\"turns\": [{\"a\": 0}], \"a\": 1, \"b\": 2}\n";
  CHECK(rows_of("t.json", row) == Texts{"1 1|2"});
  CHECK(rows_of("t.json", row + row) == Texts{"1 1|2", "2 1|2"});
  CHECK(rows_of("t.json", " [ ] ").empty());
}

TEST_CASE("what is ambiguous in a table is named by file, line and cause") {
  CHECK(rows_of("t.csv", "a,b\n1,2,3")[0] == "t.csv:2: 3 fields, but the header has 2");
  CHECK(rows_of("t.csv", "a,b\n\"1\" x,2")[0].starts_with("t.csv:2: ',' expected after '\"'"));
  CHECK(rows_of("t.csv", "a,b,A\n1,2,3")[0] == "t.csv:2: the column a appears twice");
  CHECK(rows_of("t.csv", "a,b\ncaf\xe9,2")[0].starts_with("t.csv:2:4: invalid UTF-8"));
  const auto json_fault = [](std::string_view text) { return rows_of("t.json", text)[0]; };
  CHECK(json_fault("[{\"a\": 1, \"b\": 2}\n{\"a\": 1}]").starts_with("t.json:2:1: syntax error"));
  CHECK(json_fault(R"([{"a": 1, "b": 2},)").starts_with("t.json:1:18: syntax error"));
  CHECK(json_fault(R"([{"a": 1, "b": 2}] 3)").ends_with("expected end of input"));
  CHECK(json_fault(R"([{"a": 1, "b": 2}, {"a": 1, "a": 2}])") ==
        R"(t.json:1:31: the key "a" appears twice)");
  CHECK(json_fault(R"({"v": 1, "v": 2, "data": [{"a": 1, "b": 2}]})") ==
        R"(t.json:1:12: the key "v" appears twice)");
  CHECK(json_fault("[" + std::string(100'000, '[')) == "t.json:1:65: nested deeper than 64 levels");
}

TEST_CASE("a table's limits hold exactly") {
  const auto wide = [](size_t columns) {
    return rows_of("t.csv",
                   "a,b" + repeated(",c", columns - 2) + "\n1" + repeated(",2", columns - 1));
  };
  CHECK(wide(kMostColumns)[0] == "2 1|2");
  CHECK(wide(kMostColumns + 1)[0] == "t.csv:1: more than 1000 fields");
  const auto long_list = [](size_t items) { return "[" + repeated("1 ", items) + "]"; };
  CHECK(parse_literal(long_list(kMostLiteralValues - 1)).size() == kMostLiteralValues - 1);
  CHECK(error_of([&] { parse_literal(long_list(kMostLiteralValues)); }) ==
        "more than 1000000 values");
  const std::string half(kLongestLine / 2, 'x');
  CHECK(rows_of("t.csv", "a,b\n" + half + "," + half)[0] ==
        "t.csv:2: the row is longer than the limit of 64 MiB");
}

}  // namespace
}  // namespace kvbench

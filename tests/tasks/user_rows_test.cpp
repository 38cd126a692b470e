#include "base/table/literal.h"
#include "support.h"

namespace kvbench::tasks {
namespace {

using List = std::vector<std::string>;

std::vector<Sample> samples_in(const char* name, std::string_view text) {
  const Scratch folder;
  folder.write(name, text);
  return all_samples(
      configure(fmt::format(R"({{"name": "jsonl", "path": "{}"}})", name), folder.path()));
}

List answers_in(std::string_view cell) {
  const auto row = fmt::format("context,question,answer\nPython 3.0 is out.,q,\"{}\"\n", cell);
  return samples_in("rows.csv", row).at(0).answers;
}

TEST_CASE("gold answers are read as the program that printed them meant them") {
  CHECK(answers_in("42.0") == List{"42"});
  CHECK(answers_in("3.0") == List{"3.0"});
  CHECK(answers_in("2.50") == List{"2.50"});
  CHECK(answers_in("Lyon ") == List{"Lyon"});
  CHECK(answers_in("{'text': ['Lyon', 'in Lyon'], 'answer_start': [15, 12]}") ==
        List{"Lyon", "in Lyon"});
  CHECK(answers_in(
            "{'text': array(['Lyon'], dtype=object), 'answer_start': array([15], dtype=int32)}") ==
        List{"Lyon"});
  CHECK(answers_in("[{'text': 'Lyon', 'answer_start': 15}]") == List{"Lyon"});
  CHECK(answers_in("[np.str_('Lyon'), np.int64(7)]") == List{"Lyon", "7"});
  CHECK(answers_in("('Lyon',)") == List{"Lyon"});
  CHECK(answers_in("[1,000]") == List{"1,000"});
  CHECK(answers_in("[1,0]") == List{"1", "0"});
  CHECK(answers_in("[007, 12]") == List{"007", "12"});
  const char* squad = R"({"context": "c", "question": "q", "answer": {"text": ["Lyon"]}})";
  CHECK(samples_in("rows.jsonl", squad).at(0).answers == List{"Lyon"});
  CHECK(error_of([] { parse_list_cell("[np.str_('a'"); }) == "a closing bracket is missing");
}

TEST_CASE("a row's metrics may not take the names of kvbench's own") {
  const auto read = [](const char* name) {
    constexpr const char* kRow =
        R"({{"context": "c", "question": "q", "answer": "a", "metrics": {{"{}": 7}}}})";
    return samples_in("rows.jsonl", fmt::format(kRow, name)).at(0).metrics;
  };
  for (const char* name : {"weight", "kl", "score", "score_x", "weight_x", "peak_cache_bytes"}) {
    CHECK(error_of([&] { read(name); }).find("rows.jsonl:1: metrics holds") != std::string::npos);
  }
  CHECK(read("depth").at("depth") == 7);
}

TEST_CASE("a quote in a TSV file joins lines only if they are not rows themselves") {
  const std::string header = "context\tquestion\tanswer\n";
  const auto three = samples_in("a.tsv", header + "\"Hi\tq1\ta1\nso\tq2\ta2\nbye\"\tq3\ta3\n");
  REQUIRE(three.size() == 3);
  CHECK(three[0].context == "\"Hi");
  CHECK(three[2].context == "bye\"");
  const auto one = samples_in("b.tsv", header + "\"Hi\nbye\"\tq\ta\n");
  REQUIRE(one.size() == 1);
  CHECK(one[0].context == "Hi\nbye");
}

TEST_CASE("perplexity scores the text column of a table") {
  const Scratch folder;
  const auto windows = [&](const char* name, std::string_view text) {
    folder.write(name, text);
    constexpr const char* kTask =
        R"({{"name": "perplexity", "path": "{}", "context_lengths": 2, "continuation": 2}})";
    return all_samples(configure(fmt::format(kTask, name), folder.path()));
  };
  const std::vector<Sample> plain = windows("t.txt", "1 2 3\n\n4 5");
  REQUIRE(plain.at(0).continuation == Tokens{3, 4});
  const char* rows = "{\"text\": \"1 2 3\"}\n{\"text\": \"4 5\"}\n";
  CHECK(windows("t.jsonl", rows) == plain);
  CHECK(windows("t.ndjson", rows) == plain);
  CHECK(windows("t.csv", "text\n1 2 3\n4 5\n") == plain);
  CHECK(error_of([&] {
          windows("t.json", R"([{"body": "1"}])");
        }).find("a table, not plain text") != std::string::npos);
}

}  // namespace
}  // namespace kvbench::tasks

#include "results/peers.h"

#include "results/csv.h"
#include "results/peer_scores.h"
#include "results/summary.h"
#include "support.h"

namespace kvbench {
namespace {

constexpr std::string_view kRows =
    "task,predicted_answer,answer\nniah,1,['1']\nniah,\"a, \"\"b\"\"\nc\",['2']\nvt,,['3' '4']\n";
constexpr std::string_view kRun = "dataset: ruler\ndata_dir: '4096'\nmodel: org/llama\n";

double first_answer(const Record& record) {
  return record.prediction == record.answers.at(0) ? 100 : 0;
}

TEST_CASE("NumPy's lists have no commas, and Python's escapes") {
  CHECK(parse_printed_list("['a' \"b's\"\n 'c d']") == Texts{"a", "b's", "c d"});
  CHECK(parse_printed_list(R"(['it\'s', '\n\xa0\u4e2d\\', 7])") ==
        Texts{"it's", "\n\u00a0中\\", "7"});
  CHECK(parse_printed_list("plain") == Texts{"plain"});
  CHECK(error_of([] { parse_printed_list("['a' ... 'z']"); }).starts_with("NumPy left out"));
  CHECK(error_of([] { parse_printed_list("['a]"); }) == "a text in the list never ends");
}

TEST_CASE("a CSV file reads alike however it was saved") {
  const Scratch folder;
  const Records clean = read_peer_predictions(folder.write("clean.csv", kRows), "");
  REQUIRE(clean.size() == 3);
  CHECK(clean[1].prediction == "a, \"b\"\nc");
  CHECK(clean[2].answers == Texts{"3", "4"});
  const auto saved = folder.write("saved.CSV",
                                  "\xEF\xBB\xBF"
                                  "Answer;task;predicted_answer\r\n['1'];niah;1\r\n\r\n"
                                  "['2'];niah;\"a, \"\"b\"\"\nc\"\r\n['3' '4'];vt;");
  CHECK(read_peer_predictions(saved, "") == clean);
}

TEST_CASE("a broken CSV file names the line where the row starts") {
  const Scratch folder;
  const auto error = [&](const std::string& text) {
    return folder.error_in([&] { read_peer_predictions(folder.write("p.csv", text), ""); });
  };
  const std::string rows(kRows);
  CHECK(error(rows + "vt,x\n") == "p.csv:6: 2 fields, but the header has 3");
  CHECK(error(rows + "vt,\"x\n") == "p.csv:6: a quoted field never ends");
  CHECK(error(rows + "vt,x,\n") == "p.csv:6: the row has no answer");
  CHECK(error("task,answer\nvt,1\n") == "p.csv:1: there is no column predicted_answer");
  CHECK(error("") == "p.csv: there are no predictions");
}

TEST_CASE("a peer's score is the mean of its tasks") {
  const Scratch folder;
  const auto file = folder.write("predictions.csv", kRows);
  CHECK(score_peer(file, "", first_answer).mean == 25);
  CHECK(score_peer(folder.path(), "niah", first_answer).mean == 50);
  const auto lines = folder.write("vt.jsonl", R"({"pred": "7", "outputs": [7]})");
  CHECK(score_peer(lines, "", first_answer).subtasks.at("vt").score == 100);
}

TEST_CASE("kvpress's config gives the cell") {
  const Scratch folder;
  folder.write("predictions.csv", kRows);
  const auto cell_of = [&](const std::string& keys) {
    folder.write("config.yaml", std::string(kRun) + keys);
    return read_kvpress_run(folder.path(), first_answer).cells.at(0).info;
  };
  const CellInfo knorm = cell_of("press_name: knorm\ncompression_ratio: 0.5\nquery_aware: true\n");
  CHECK(knorm.press == "knorm");
  CHECK(knorm.compression_ratio == 0.5);
  CHECK(knorm.context_length == 4096);
  CHECK(knorm.protocol == "question_visible");
  CHECK(cell_of("press_name: no_press\ncompression_ratio: 1.0\n").compression_ratio == 0);
  CHECK(cell_of("press_name: expected_attention\ncompression_ratio: 0.5\n").press ==
        "kvpress.expected_attention");
  CHECK(!cell_of("press_name: kvzap_mlp\ncompression_ratio: 0\nthreshold: -4\n").compression_ratio);
  CHECK(folder.error_in([&] { cell_of(""); }) == "config.yaml: press_name is missing");
  CHECK(folder.error_in([&] { cell_of("press_name: knorm\ncompression_ratio: half\n"); }) ==
        "config.yaml:5: compression_ratio must be a number");
}

}  // namespace
}  // namespace kvbench

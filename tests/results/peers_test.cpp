#include "results/import/peers.h"

#include "results/analysis/summary.h"
#include "results/import/peer_predictions.h"
#include "results/import/peer_scores.h"
#include "support.h"

namespace kvbench::results {
namespace {

constexpr std::string_view kRows =
    "task,predicted_answer,answer\nniah,1,['1']\nniah,\"a, \"\"b\"\"\nc\",['2']\nvt,,['3' '4']\n";
constexpr std::string_view kRun = "dataset: ruler\ndata_dir: '4096'\nmodel: org/llama\n";

Records records_in(const std::filesystem::path& path, const PeerFormat& format) {
  return read_peer_predictions(path, format).records;
}

PeerScorer first_answer() {
  return {.format = [](const std::string& /*task*/) { return PeerFormat{}; },
          .score =
              [](Record& record) {
                record.score = record.prediction == record.answers.at(0) ? 100 : 0;
              }};
}

TEST_CASE("a CSV file reads alike however it was saved") {
  const Scratch folder;
  const Records clean = records_in(folder.write("clean.csv", kRows), {});
  REQUIRE(clean.size() == 3);
  CHECK(clean[1].prediction == "a, \"b\"\nc");
  CHECK(clean[2].answers == Texts{"3", "4"});
  const auto saved = folder.write("saved.CSV",
                                  "\xEF\xBB\xBF"
                                  "Answer;task;predicted_answer\r\n['1'];niah;1\r\n\r\n"
                                  "['2'];niah;\"a, \"\"b\"\"\nc\"\r\n['3' '4'];vt;");
  CHECK(records_in(saved, {}) == clean);
  const auto typed = folder.write("typed.csv",
                                  "task,predicted_answer,answer\n\"niah\" ,1,['1']\n"
                                  "niah,\"a, \"\"b\"\"\nc\"  ,['2']\nvt,,\"['3' '4']\" \n");
  CHECK(records_in(typed, {}) == clean);
}

TEST_CASE("a broken CSV file names the line where the row starts") {
  const Scratch folder;
  const auto error = [&](const std::string& text) {
    return folder.error_in([&] { records_in(folder.write("p.csv", text), {}); });
  };
  const std::string rows(kRows);
  CHECK(error(rows + "vt,x\n") == "p.csv:6: 2 fields, but the header has 3");
  CHECK(error(rows + "vt,\"x\n") ==
        "p.csv:6: unexpected end of data; close each quoted field, and write \"\" for a quote "
        "inside one");
  CHECK(error(rows + "vt,x,\n") == "p.csv:6: the row has no answer");
  CHECK(error("task,answer\nvt,1\n") ==
        R"(p.csv:2: there is no column predicted_answer among ["task", "answer"]; )"
        "name yours with `kvbench score --prediction-column NAME`");
  CHECK(error("") == "p.csv: there are no predictions");
}

TEST_CASE("each benchmark's predictions are known by their columns") {
  const Scratch folder;
  const auto read = [&](const char* name, std::string_view text, bool single_answer = false) {
    return records_in(folder.write(name, text), {"", {"vt", "trec"}, single_answer});
  };
  const Record trec =
      read("my_trec.jsonl",
           R"({"pred": "x", "answers": ["a"], "all_classes": ["a", "b"], "length": 9})")
          .at(0);
  CHECK(trec.cell.subtask == "trec");
  CHECK(trec.cell.variant.empty());
  CHECK(trec.classes == Texts{"a", "b"});
  CHECK(trec.metrics.at("length") == 9);
  CHECK(read("firstrecords.jsonl", R"({"pred": "7", "outputs": [7]})").at(0).cell.subtask ==
        "firstrecords");
  CHECK(read("a.jsonl", R"({"prediction": "", "ground_truth": 88})").at(0).answers == Texts{"88"});
  const Record choice =
      read("b.jsonl", R"({"pred": "B", "response": "So B.", "answer": "A", "length": "long"})")
          .at(0);
  CHECK(choice.prediction == "So B.");
  CHECK(choice.metrics.contains("length_long"));
  const Records document =
      read("c.jsonl", R"({"llm_output": ["x", "y"], "output": ["a", {"m": "b"}]})");
  CHECK(document.at(1).prediction == "y");
  CHECK(document.at(1).answers == Texts{R"({"m":"b"})"});
  const Record interval = read("d.csv", "predicted_answer,answer\n\xff,\"[0, 1]\"", true).at(0);
  CHECK(interval.cell.variant == "kvpress");
  CHECK(interval.prediction == "\uFFFD");
  CHECK(interval.answers == Texts{"[0, 1]"});
  CHECK(records_in(folder.path(), {"", {"vt", "trec"}}) == Records{trec});
}

TEST_CASE("a cell's score is the mean of its tasks, whose samples may be weighted") {
  Records records{make_record("knorm", 0.5, 0, 100), make_record("knorm", 0.5, 1, 0),
                  make_record("knorm", 0.5, 0, 10, "vt"), make_record("none", 0, 0, 70)};
  records[0].metrics = {{"weight", 3}, {"score_part", 90}, {"weight_part", 2}};
  records[1].metrics = {{"score_part", 0}};
  const std::vector<PeerScores> cells = sum_scores(records);
  REQUIRE(cells.size() == 2);
  CHECK(cells[0].mean == 70);
  CHECK(cells[1].subtasks.at("niah").score == 75);
  CHECK(cells[1].subtasks.at("niah").further.at("part") == 60);
  CHECK(cells[1].mean == 42.5);
}

TEST_CASE("kvpress's config gives the cell") {
  const Scratch folder;
  folder.write("predictions.csv", kRows);
  const auto cell_of = [&](const std::string& keys) {
    folder.write("config.yaml", std::string(kRun) + keys);
    return read_peer_runs(folder.path(), first_answer()).at(0).cells.at(0).info;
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
}  // namespace kvbench::results

#include "results/folder/record_writer.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <limits>

#include "base/json.h"
#include "base/json_input.h"
#include "base/random.h"
#include "results/analysis/summary.h"
#include "results/folder/results_file.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

std::string lines_of(const Records& records) {
  std::string text;
  for (const Record& record : records) text += to_json_line(record) + '\n';
  return text;
}

bool holds(const RecordWriter& store, const Record& record) { return store.find(record) == record; }

// As a run does it. Returns how many lines were there already.
int64_t resume(const fs::path& folder, const Records& records) {
  RecordWriter store(folder, /*fresh=*/false);
  int64_t found = 0;
  for (const Record& record : records) {
    if (holds(store, record)) {
      ++found;
    } else {
      store.append(record);
    }
  }
  return found;
}

Study finish(const fs::path& folder, const ResultsFile& state) {
  return write_results(folder, state);
}

// Kills a writer once it has reported `lines` lines, and returns how many it reported in all.
int64_t kill_writer(const fs::path& folder, const Records& records, int64_t lines) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t writer = fork();
  REQUIRE(writer >= 0);
  if (writer == 0) {
    RecordWriter store(folder, /*fresh=*/false);
    for (const Record& record : records) {
      store.append(record);
      if (write(ends[1], ".", 1) != 1) break;
    }
    _exit(0);
  }
  close(ends[1]);
  int64_t reported = 0;
  for (char dot = 0; read(ends[0], &dot, 1) == 1;) {
    if (++reported == lines) kill(writer, SIGKILL);
  }
  close(ends[0]);
  waitpid(writer, nullptr, 0);
  return reported;
}

TEST_CASE("a record reads back as it was written") {
  const Scratch folder;
  Record record = make_record("knorm", 0.5, 0, 12.5);
  record.cell.token_budget = 64;
  record.prediction = std::string("a\n\"b\"\\ 中") + '\0';
  record.metrics = {{"kl", 0.1 + 0.2}};
  record.layer_metrics = {{"kept_share", {0.25, 1}}};
  record.warnings = {"a warning"};
  RecordWriter(folder.path(), false).append(record);
  const RecordWriter store(folder.path(), false);
  CHECK(holds(store, record));
  CHECK(!store.find(record.cell, record.sample_id, 1));
  CHECK(store.notices().empty());
}

TEST_CASE("each turn of a dialogue is an answer of its own") {
  const Scratch folder;
  Records turns(3, make_record("knorm", 0.5, 0, 100));
  for (int64_t turn = 0; turn < 3; ++turn) {
    Record& record = turns[turn];
    record.turn = turn;
    record.cell.compression_ratio.reset();
    record.cell.byte_budget.text = R"("64MiB")";
    record.read_bytes = 10 * (turn + 1);
    record.summed_cache_bytes = 700;
    record.state_bytes = 0;
  }
  turns[2].score = 0;
  CHECK(resume(folder.path(), turns) == 0);
  CHECK(resume(folder.path(), turns) == 3);

  ResultsFile file{.complete = true,
                   .plan = {{turns[0].cell, 3}},
                   .samples = {{"ruler", "niah", 1024, 1, {"niah/0"}, {3}}}};
  CHECK(finish(folder.path(), file).complete);
  const Json summary = read_json(folder.path() / kResultsFile)["cells"][0];
  CHECK(summary["byte_budget"] == "64MiB");
  CHECK(summary["samples"] == 1);
  CHECK(summary["score"].get<double>() == near(200.0 / 3));
  CHECK(summary["read_bytes"] == 20);
  CHECK(read_results(folder.path()).cells.at(0).scored.size() == 3);

  // The dialogue has lost its last turn.
  file.plan[0].lines = file.samples[0].turns[0] = 2;
  finish(folder.path(), file);
  CHECK(mean_of(read_results(folder.path()).cells.at(0), kScore) == 100);
}

TEST_CASE("ids that are not UTF-8 are found again, and a NaN score becomes an error") {
  const Scratch folder;
  Record record = make_record("knorm", 0.5, 0, std::numeric_limits<double>::quiet_NaN());
  record.sample_id = "a\xFF";
  RecordWriter(folder.path(), false).append(record);
  const auto found = RecordWriter(folder.path(), false).find(record.cell, record.sample_id, 0);
  REQUIRE(found);
  CHECK(found->sample_id == "a\uFFFD");
  CHECK(found->error == "the score is nan");
}

TEST_CASE(
    "a predictions file cut at any byte loses no whole line, and resumes to the unbroken file") {
  const Scratch folder;
  const Records records =
      changed(cell("knorm", 0.5, "10"), [](Record& record) { record.prediction = "中文"; });
  const std::string whole = lines_of(records);
  const size_t first_end = whole.find('\n');
  // Each size costs a sync, so the middle of the lines is taken in strides.
  for (size_t size = 0; size <= whole.size(); ++size) {
    const std::string_view next = std::string_view(whole).substr(size, 4);
    const bool at_edge = size == first_end + 1 || next.size() < 4 || next[0] < 0 ||
                         next.find('\n') != std::string_view::npos;
    if (!at_edge && size % 37 > 0) continue;
    CAPTURE(size);
    const fs::path file = folder.write(kPredictionsFile, whole.substr(0, size));
    CHECK(resume(folder.path(), records) == int{size >= first_end} + int{size >= whole.size() - 1});
    CHECK(read_bytes(file) == whole);
  }
}

TEST_CASE("kill -9 loses no line that was reported, and leaves no lock") {
  const Records records = cell("knorm", 0.5, right(120, 200));
  Random random(3);
  for (int round = 0; round < 8; ++round) {
    const Scratch folder;
    const int64_t reported = kill_writer(folder.path(), records, 1 + random.below(100));
    REQUIRE(reported > 0);
    CHECK(resume(folder.path(), records) >= reported);
    CHECK(read_bytes(folder.path() / kPredictionsFile) == lines_of(records));
  }
}

TEST_CASE("a torn line is skipped by readers and set aside by a writer") {
  const Scratch folder;
  const std::string whole = lines_of(cell("none", 0, "11"));
  // A power cut can leave zeros.
  for (const std::string& torn :
       {std::string(R"({"format_version":1,"mo)"), std::string(9, '\0')}) {
    const fs::path file = folder.write(kPredictionsFile, whole + torn);
    const Study study = read_results(folder.path());
    CHECK(study.cells.at(0).scored.size() == 2);
    CHECK(study.warnings.at(0) == file.string() + ":3: the last line is torn, and was skipped");
    CHECK(read_bytes(file) == whole + torn);

    CHECK(RecordWriter(folder.path(), false).notices().size() == 1);
    CHECK(read_bytes(file) == whole);
    CHECK(read_bytes(folder.path() / "torn-lines.txt").ends_with(torn + '\n'));
  }
}

TEST_CASE("any other damage names its line, and the file is left alone") {
  const Scratch folder;
  const std::string good = lines_of(cell("none", 0, "1"));
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{\"format_ver\n" + good, "the line is not JSON"},
      {std::string(5000, '[') + '\n' + good, "the line is not JSON"},
      {"[1]\n", "the line is not a JSON object"},
      {with("version\":1", "version\":2"), "format_version is 2, but this kvbench reads only up"},
      {with("\"score\":100.0", R"("score":"100")"), "\"score\" must be a number"},
      {with("\"score\":100.0", "\"score\":null"), "\"score\" is missing"},
      {with("\"score\":100.0", "\"score\":1e300"), "\"score\" must be between 0 and 100"},
      {with("\"repeat\":0", "\"repeat\":0.5"), "\"repeat\" must be an integer"},
      {with("\"sample_id\"", "\"sample\""), "\"sample_id\" is missing"},
      {with("\"ok\"", "\"fine\""), "\"status\" must be"}};
  for (const auto& [damage, cause] : cases) {
    const fs::path file = folder.write(kPredictionsFile, good + damage);
    const std::string error = folder.error_in([&] { read_results(folder.path()); });
    CHECK(error.substr(0, cause.size() + 21) == "predictions.jsonl:2: " + cause);
    CHECK(folder.error_in([&] { RecordWriter(folder.path(), false); }) == error);
    CHECK(read_bytes(file) == good + damage);
  }
}

TEST_CASE("a damaged results.json names the field") {
  const Scratch folder;
  folder.write(kPredictionsFile, "");
  const auto error = [&](std::string_view text) {
    folder.write(kResultsFile, text);
    return folder.error_in([&] { read_results(folder.path()); });
  };
  CHECK(error("[]") == R"(results.json: "format_version" is missing)");
  CHECK(error(R"({"format_version": 2})").starts_with("results.json: format_version is 2"));
  CHECK(error(R"({"format_version": 1, "complete": 3})") ==
        R"(results.json: "complete" cannot be 3)");
  CHECK(error(R"({"format_version": 1, "complete": true, "cells": [{"press": 7}]})") ==
        R"(results.json: "press" cannot be 7)");
}

TEST_CASE("a byte-order mark, CRLF, blank lines and no final newline change nothing") {
  const Scratch folder;
  const Records records = cell("none", 0, "10");
  folder.write(kPredictionsFile, lines_of(records));
  const std::string clean = render_table(read_results(folder.path()));
  folder.write(kPredictionsFile,
               "\xEF\xBB\xBF" + to_json_line(records[0]) + "\r\n \r\n" + to_json_line(records[1]));
  CHECK(render_table(read_results(folder.path())) == clean);
  CHECK(resume(folder.path(), cell("none", 0, "101")) == 2);
  CHECK(read_results(folder.path()).cells.at(0).scored.size() == 3);
}

TEST_CASE("a write that fails half-way is undone") {
  const Scratch folder;
  const Records records = cell("none", 0, "11");
  RecordWriter store(folder.path(), false);
  store.append(records[0]);
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
  rlimit tight = before;
  tight.rlim_cur = lines_of({records[0]}).size() + 50;
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(setrlimit(RLIMIT_FSIZE, &tight) == 0);
  CHECK_THROWS_AS(store.append(records[1]), RunError);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  CHECK(read_bytes(folder.path() / kPredictionsFile) == lines_of({records[0]}));
  store.append(records[1]);
  CHECK(holds(store, records[1]));
}

TEST_CASE("a second writer is refused, even with fresh, which deletes nothing") {
  const Scratch folder;
  const Records records = cell("none", 0, "1");
  {
    RecordWriter first(folder.path(), false);
    first.append(records[0]);
    CHECK(error_of([&] { RecordWriter(folder.path(), true); }).find("another run") !=
          std::string::npos);
  }
  for (const char* aside : {"previous-1", "previous-2"}) {
    RecordWriter store(folder.path(), true);
    CHECK(!holds(store, records[0]));
    CHECK(read_bytes(folder.path() / aside / kPredictionsFile) == lines_of(records));
    store.append(records[0]);
  }
}

TEST_CASE("the last line wins, with its lists and warnings") {
  const Scratch folder;
  Records records = cell("knorm", 0.5, "001");
  records[0].layer_metrics["kept_share"] = {1, 1};
  records[0].warnings = {"stale"};
  records[1].error = "out of memory";
  const Records again = changed(cell("knorm", 0.5, "11"), [](Record& record) {
    record.layer_metrics["kept_share"] = {0.25, 0.75};
  });
  folder.write(kPredictionsFile, lines_of(records) + lines_of(again));
  const CellResults results = read_results(folder.path()).cells.at(0);
  CHECK(results.scored.size() == 3);
  CHECK(results.errors == 0);
  CHECK(mean_of(results, kScore) == 100);
  CHECK(results.warnings.empty());
  CHECK(results.layer_means.at("kept_share") == std::vector{0.25, 0.75});
}

TEST_CASE("results.json pairs each cell with none, and an error is not a zero") {
  const Scratch folder;
  const Records none = cell("none", 0, "11110");
  Records knorm = cell("knorm", 0.5, "10001");
  knorm[4].error = "too short";
  folder.write(kPredictionsFile,
               lines_of(knorm) + lines_of(none) + lines_of(cell("old", 0.5, "1")));
  ResultsFile state{.complete = true, .plan = {{none[0].cell, 5}, {knorm[0].cell, 5}}};
  finish(folder.path(), state);
  const Json results = read_json(folder.path() / kResultsFile);
  CHECK(results["complete"] == true);
  REQUIRE(results["cells"].size() == 2);
  const Json& pressed = results["cells"][1];
  CHECK(pressed["samples"] == 4);
  CHECK(pressed["errors"] == 1);
  CHECK(pressed["score"] == 25);
  CHECK(pressed["delta"] == -75);  // and not 25 - 80
  CHECK(pressed["cache_bytes"] == 524288);
  CHECK(read_results(folder.path(), /*all_cells=*/true).cells.size() == 3);

  state.plan[0].lines = 6;
  CHECK(!finish(folder.path(), state).complete);
  CHECK(!read_results(folder.path()).complete);
}

}  // namespace
}  // namespace kvbench::results

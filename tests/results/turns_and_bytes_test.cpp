// Dialogues, byte budgets and readers in tables and figures. The full cache is 1 MiB.
#include "base/json.h"
#include "results/analysis/compare.h"
#include "results/analysis/warnings.h"
#include "results/import/combine.h"
#include "results/render/figures.h"
#include "results/render/findings.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

// Each text is a dialogue, with a mark for each turn.
Records dialogues(const std::string& press, double ratio, const Texts& all) {
  Records records;
  for (int64_t sample = 0; sample < std::ssize(all); ++sample) {
    for (int64_t turn = 0; turn < std::ssize(all[sample]); ++turn) {
      records.push_back(make_record(press, ratio, sample, all[sample][turn] == '1' ? 100 : 0));
      records.back().turn = turn;
    }
  }
  return records;
}

Records under_bytes(const std::string& budget, Records records) {
  for (Record& record : records) {
    record.cell.compression_ratio.reset();
    record.cell.byte_budget.text = budget;
    record.cell.cell_id += budget;
  }
  return records;
}

Json rows_in(const Study& study, TableOptions options = {}) {
  options.format = "json";
  return Json::parse(render_table(study, options))["rows"];
}

// One field of each row.
std::string fields_in(const Study& study, const char* name, const TableOptions& options = {}) {
  Json values = Json::array();
  for (const Json& row : rows_in(study, options)) values.push_back(row[name]);
  return values.dump();
}

TEST_CASE("tables and figures show each turn beside the mean of all") {
  Study study = study_of({dialogues("none", 0, {"111", "111", "11", "11"}),
                          dialogues("a", 0.5, {"100", "110", "10", "10"})});
  const TableOptions by_turn{.columns = "turn"};
  CHECK(fields_in(study, "turn", by_turn) == "[0,1,2,0,1,2,null,null]");
  CHECK(fields_in(study, "score", by_turn) == "[100.0,100.0,100.0,100.0,25.0,0.0,100.0,50.0]");
  CHECK(fields_in(study, "delta", by_turn) == "[null,null,null,0.0,-75.0,-100.0,null,-50.0]");
  CHECK(fields_in(study, "samples", by_turn) == "[4,4,2,4,4,2,4,4]");
  CHECK(joined(table_sheet(study, by_turn).grids.at(0).header)
            .ends_with("turn 0\nturn 1\nturn 2\nall turns"));
  const Panel panel = make_figure(study, "turn", "score").panels.at(0);
  CHECK(panel.curves.at(0).is_reference);
  CHECK(panel.curves.at(1).points.at(1).x == 1);
  CHECK(panel.curves.at(1).points.at(1).y == 25);

  CHECK_THROWS_WITH(select({.turns = {3}}, study),
                    "study: no cell has the turn 3; there are: 0, 1, 2");
  select({.turns = {1}}, study);
  CHECK(fields_in(study, "score") == "[100.0,25.0]");
  CHECK(table_sheet(study, {}).grids.at(0).title.find("turn 1") != std::string::npos);
}

TEST_CASE("an error marks only its own turn") {
  Records records = dialogues("a", 0.5, {"11", "11"});
  records[1].error = "out of memory";
  CHECK(fields_in(study_of({records}), "complete", {.columns = "turn"}) == "[true,false,false]");
}

TEST_CASE("turns that agree count as one sample, in intervals and in the gate") {
  const Study before = study_of({dialogues("a", 0.5, Texts(6, "11111"))});
  const Study after =
      study_of({dialogues("a", 0.5, {"11111", "11111", "11111", "11111", "00000", "00000"})});
  const Verdict verdict = compare(before, after, {}).verdicts.at(0);
  // Two flips of six give t = 1.58 on 5 degrees of freedom. Ten of 30 would be significant.
  CHECK(*verdict.p_value == doctest::Approx(0.174688).epsilon(1e-5));
  CHECK(verdict.failures.empty());
  CHECK(verdict.after->ci95->low <
        31);  // Wilson's interval starts at 30 for 4 of 6, and at 49 for 20 of 30

  const Study shorter = study_of({dialogues("a", 0.5, Texts(6, "1111"))});
  CHECK(compare(before, shorter, {}).failed() == 1);
}

TEST_CASE("a subtask that mixes kinds of turns scores the mean of the kinds' means") {
  const Records records = changed(dialogues("a", 0.5, {"1110", "1110"}), [](Record& line) {
    line.metrics["weight_class"] = line.turn == 3 ? 1 : 0;
  });
  CHECK(rows_in(study_of({records}))[0]["score"].get<double>() == near(50));
}

TEST_CASE("all that fit a byte budget compete, and only one that passes it is warned of") {
  Study study =
      study_of({cell("none", 0, right(40, 40)), under_bytes("0.25", cell("a", 0.75, right(10, 40))),
                under_bytes("0.25", cell("small", 0.875, right(30, 40))),
                under_bytes(R"("512KiB")", cell("a", 0.5, right(35, 40))),
                under_bytes("0.5", cell("a", 0.51, right(35, 40)))});
  CHECK(joined(table_sheet(study, {.columns = "byte_budget"}).grids.at(0).header) ==
        "press\n0.5 of bytes\n0.25 of bytes\n512KiB");
  CHECK(render_table(study).find('@') == std::string::npos);
  CHECK(joined(warnings_about(study.cells)).empty());
  select({.byte_budgets = {"0.25"}}, study);
  CHECK(fields_in(study, "byte_budget") == "[null,0.25,0.25]");
  CHECK(fields_in(study, "top") == "[false,false,true]");

  const Records same = cell("a", 0.75, "11");
  CHECK(joined(warnings_about(study_of({same, under_bytes("0.25", same)}).cells)).empty());

  Records over = under_bytes("0.25", cell("a", 0.76, "11"));
  over[1].cache_bytes = (kMiB / 4) + 1;
  CHECK(joined(warnings_about(study_of({over}).cells)) ==
        "more was kept than the budget allows: a at 0.25 of bytes");
}

TEST_CASE("the frontier has the cells that no other beats in both score and size") {
  const Study study =
      study_of({cell("none", 0, "1111"), cell("a", 0.25, "1111"), cell("a", 0.5, "1100"),
                cell("a", 0.75, "1000"), cell("b", 0.5, "1110"), cell("c", 0.502, "1100")});
  CHECK(fields_in(study, "frontier") == "[false,true,false,true,true,false]");
  const Panel panel = make_figure(study, "bytes", "score").panels.at(0);
  CHECK(Json(panel.frontier).dump() == "[[0.25,25.0],[0.5,75.0],[0.75,100.0]]");
  const GridRow smallest = table_sheet(study, {.columns = "bytes"}).grids.at(0).rows.at(0);
  CHECK(smallest.at(1).text + smallest.at(2).text + smallest.at(4).text == "0.75yes256 KiB");
}

TEST_CASE("a reader is ranked by what it reads, and is credited with no memory") {
  const auto read_all = [](Record& line) { line.read_bytes = line.cache_bytes; };
  const Records reader = changed(cell("quest", 0.875, right(40, 40)), [](Record& line) {
    line.read_bytes = line.cache_bytes;
    line.cache_bytes = line.final_cache_bytes = kMiB;
    line.measured_ratio = 0;
    line.metrics["read_budget"] = 128;
  });
  const Study study = study_of({changed(cell("none", 0, right(40, 40)), read_all), reader,
                                changed(cell("knorm", 0.875, right(10, 40)), read_all)});
  CHECK(joined(warnings_about(study.cells)).empty());
  CHECK(render_table(study).find("] 100% reads 12%") != std::string::npos);
  CHECK(fields_in(study, "largest_by_mean", {.max_loss = 5}) == "[false,false,false]");
  CHECK(fields_in(study, "top") == "[false,false,false]");
  CHECK(fields_in(study, "top", {.size = "read"}) == "[false,false,true]");
  CHECK(fields_in(study, "frontier", {.size = "read"}) == "[false,false,true]");
  CHECK(fields_in(study, "held_share", {.size = "read"}) == "[1.0,0.125,1.0]");
  CHECK(make_figure(study, "bytes", "score").panels.at(0).curves.at(1).points.at(0).x == 1);
  CHECK(make_figure(study, "read_bytes", "score").panels.at(0).curves.at(1).points.at(0).x ==
        0.125);
}

TEST_CASE("a press may meet its ratio in bytes, without evicting") {
  const auto keep_all = [](Record& line) { line.measured_ratio = 0; };
  const Study study =
      study_of({changed(cell("xkv", 0.75, "11"), keep_all), cell("knorm", 0.75, "10")});
  CHECK(joined(warnings_about(study.cells)).empty());
  CHECK(fields_in(study, "top") == "[false,true]");
  CHECK(make_figure(study, "ratio", "score").panels.at(0).curves.at(1).points.at(0).x == 0.75);

  Records large = changed(cell("xkv", 0.75, "1"), keep_all);
  large[0].cache_bytes = kMiB / 2;
  CHECK(fields_in(study_of({large}), "over_budget") == "[true]");
}

TEST_CASE("the costs of long answers and a recurrent state are shown apart") {
  const Study study = study_of({changed(cell("a", 0.5, "1110"), [](Record& line) {
    line.new_tokens = line.score > 0 ? 100 : 900;
    line.metrics["loops"] = line.score > 0 ? 0 : 1;
    line.summed_cache_bytes = line.new_tokens * line.cache_bytes;
    line.state_bytes = 3 * kMiB;
  })});
  const Sheet sheet = table_sheet(study, {.columns = "bytes"});
  Texts shown;
  for (const GridCell& one : sheet.grids.at(0).rows.at(0)) shown.push_back(one.text);
  CHECK(joined(shown) == "a\n0.5\nyes\n75.0\n512 KiB\n150 MiB\n300\n25%");
  CHECK(render_table(study).find("hold a further 3.0 MiB") != std::string::npos);
  CHECK(fields_in(study, "score", {.metric = "loops"}) == "[25.0]");
}

}  // namespace
}  // namespace kvbench::results

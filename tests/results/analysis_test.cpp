// Leaderboards, findings, alarms and figures, on studies small enough to work out by hand.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "results/analysis/flips.h"
#include "results/analysis/warnings.h"
#include "results/import/combine.h"
#include "results/render/figures.h"
#include "results/render/findings.h"
#include "results/render/speed_table.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

// A line for each row, without the intervals. Marks follow as in a terminal.
std::string rows_of(const Grid& grid) {
  Texts lines;
  for (const GridRow& row : grid.rows) {
    std::string& line = lines.emplace_back();
    for (const GridCell& one : row) {
      line += (line.empty() ? "" : "|") + one.text +
              std::array{"", "*", "†"}.at(static_cast<size_t>(one.mark));
    }
  }
  return joined(lines);
}

const Aggregate& aggregate_of(const std::vector<Aggregate>& aggregates, const std::string& press) {
  const auto found =
      std::ranges::find(aggregates, press, [](const Aggregate& one) { return one.info().press; });
  REQUIRE(found != aggregates.end());
  return *found;
}

std::string warnings_beside_none(const Records& records) {
  return joined(warnings_about(study_of({cell("none", 0, "1111"), records}).cells));
}

TEST_CASE("the best is marked, and so are those not significantly worse") {
  const Study study = study_of({cell("none", 0, right(40, 40)), cell("best", 0.5, right(36, 40)),
                                cell("close", 0.5, right(34, 40)), cell("far", 0.5, right(8, 40))});
  const Grid grid = table_sheet(study, {}).grids.at(0);
  CHECK(rows_of(grid) == "none|100.0\nbest|90.0*\nclose|85.0†\nfar|20.0");
  CHECK(grid.footer.at(0).at(1).text == "0.50");
  CHECK(grid.footer.at(1).at(0).text == "cache, of 1.0 MiB");
  CHECK(grid.footer.at(1).at(1).text == "512 KiB");
}

TEST_CASE("a leader with few samples does not hide what many show") {
  const Study study = study_of({cell("best", 0.5, right(36, 40)), cell("far", 0.5, right(8, 40)),
                                cell("lucky", 0.5, "1"), cell("much", 0.5, right(9, 80))});
  CHECK(rows_of(table_sheet(study, {}).grids.at(0)) ==
        "best|90.0†\nfar|20.0\nlucky|100.0*\nmuch|11.2");
}

TEST_CASE("speed stands beside the score over all subtasks, also after pooling") {
  const Scratch folder;
  Study timed = study_of({cell("a", 0.5, "10", "x"), cell("a", 0.5, "11", "y")});
  const Speed speed{.cell = timed.cells[0].info,
                    .prefill = {2, 9, 4},
                    .scoring = {0.01, 0.03},
                    .token = {0.0005},
                    .cache_bytes = 1024,
                    .peak_resident_bytes = kMiB};
  folder.write(kBenchFile, bench_text(Json::object(), {speed}));
  const Study larger = study_of({cell("a", 0.5, "1000", "x"), cell("b", 0.5, "11", "x")});
  const Study study = combine({with_speeds(folder.path(), timed), larger});
  const Grid grid = speed_sheet(study, {}).grids.at(0);
  CHECK(rows_of(grid) == "a|0.5|62.5|4.00 s|20.0 ms|-|-|0.50 ms|1.0 KiB|1.0 MiB");
  CHECK(grid.rows[0].at(4).detail == "~50%");

  for (const char* text : {"{", "[]", R"({"format_version": 2, "cells": []})",
                           R"({"format_version": 1, "cells": [{"token_seconds": 3}]})"}) {
    folder.write(kBenchFile, text);
    CHECK(joined(with_speeds(folder.path(), timed).warnings).starts_with("speed is not shown"));
  }
}

TEST_CASE("p-values against the baseline are adjusted over the presses") {
  const Study study = study_of(
      {cell("none", 0, right(10, 10)), cell("a", 0.5, right(7, 10)), cell("b", 0.5, right(9, 10))});
  // McNemar's test of three flips one way gives 0.083264517 (statsmodels), and there are two tests.
  CHECK(aggregate_of(leaderboard(study, {}), "a").delta->p_value ==
        doctest::Approx(2 * 0.083264517));
  CHECK(aggregate_of(leaderboard(study, {.against = "b"}), "a").delta->mean == near(-20));
}

TEST_CASE("the lowest leads where lower is better") {
  const auto with_kl = [](const std::string& press, double kl) {
    Records records = cell(press, 0.5, "1111");
    for (Record& record : records) record.metrics["kl"] = kl += 0.001;
    return records;
  };
  const auto aggregates = study_of({with_kl("low", 0.1), with_kl("high", 0.9)});
  CHECK(rows_of(table_sheet(aggregates, {.metric = "kl"}).grids.at(0)) ==
        "high|0.9025\nlow|0.1025*");
}

TEST_CASE("RULER's average weighs tasks alike, whatever their samples") {
  const Study study = study_of({cell("none", 0, "10", "a"), cell("none", 0, "11111111", "b")});
  const Grid grid = table_sheet(study, {.rows = {"press"}, .columns = "task"}).grids.at(0);
  CHECK(joined(grid.header) == "press\nmeasured\ncache\na\nb\naverage");
  CHECK(rows_of(grid) == "none|0.00|1.0 MiB|50.0|100.0|75.0");
}

TEST_CASE("LongBench is averaged over tasks or over categories") {
  const auto task = [](const char* marks, const char* name) {
    return changed(cell("none", 0, marks, name), [](Record& one) { one.cell.task = "longbench"; });
  };
  const Study study =
      study_of({task("11", "lcc"), task("10", "qasper"), task("00", "narrativeqa")});
  CHECK(rows_of(table_sheet(study, {.rows = {"press"}, .columns = "category"}).grids.at(0)) ==
        "none|0.00|1.0 MiB|100.0|25.0|62.5");
  CHECK(rows_of(table_sheet(study, {}).grids.at(0)) == "none|50.0");
}

TEST_CASE("a press that lacks a task is marked, and cannot lead") {
  const Study study = study_of({cell("whole", 0.5, "11", "easy"), cell("whole", 0.5, "00", "hard"),
                                cell("part", 0.5, "11", "easy")});
  const Grid grid = table_sheet(study, {.no_intervals = true}).grids.at(0);
  CHECK(rows_of(grid) == "part|100.0\nwhole|50.0");
  CHECK(grid.rows[0][1].detail == "!");
  CHECK(grid.rows[1][1].detail.empty());
}

TEST_CASE("repeats count as one sample, and give pass@K") {
  Records records = cell("none", 0, "10000000");
  for (int64_t at = 0; at < 8; ++at) {
    records[at] = make_record("none", 0, at / 4, records[at].score);
    records[at].repeat = at % 4;
  }
  const Study study = study_of({records});
  CHECK(estimate(study.cells[0], kScore)->samples == 2);
  CHECK(estimate(study.cells[0], kScore)->mean == near(12.5));
  // Three of the six pairs of the first sample's attempts hold its right one.
  CHECK(estimate(study.cells[0], "pass@2")->mean == near(25));
  CHECK(error_of([&] { check_measure(study, "pass@5"); }) ==
        "no sample has the repeats for pass@5");
}

TEST_CASE("the largest compression is that which all milder ones also allow") {
  const Study study = study_of({cell("none", 0, right(200, 200)), cell("a", 0.25, right(200, 200)),
                                cell("a", 0.5, right(190, 200)), cell("a", 0.75, right(100, 200)),
                                cell("a", 0.9, right(200, 200)), cell("b", 0.25, right(189, 200))});
  CHECK(rows_of(tolerance_grids(leaderboard(study, {}), 5).at(0)) == "a|0.5|0.25\nb|-|-");
}

TEST_CASE("presses are held to the controls at the same budget") {
  const Study study = study_of({cell("none", 0, right(40, 40)), cell("random", 0.5, right(20, 40)),
                                cell("good", 0.5, right(38, 40)), cell("same", 0.5, right(21, 40)),
                                cell("bad", 0.5, right(2, 40)), cell("good", 0.9, right(30, 40))});
  CHECK(rows_of(control_grids(study).at(0)) == "random|0.5|good (+45.0)|same (+2.5)|bad (-45.0)");
}

TEST_CASE("seeing the question is paired across the two protocols' prompts") {
  const Records visible = changed(cell("snapkv", 0.5, right(36, 40)), [](Record& record) {
    record.cell.protocol = "question_visible";
    record.prompt_hash += " and question";
  });
  const Study study = study_of({cell("snapkv", 0.5, right(12, 40)), visible});
  CHECK(rows_of(question_grids(leaderboard(study, {})).at(0)) ==
        "snapkv|0.5|30.0|90.0|+60.0|<0.001");
}

TEST_CASE("a flip was right uncompressed and is wrong under the press") {
  const auto flips = find_flips(
      study_of({cell("none", 0, "11100"), cell("a", 0.5, "10010"), cell("b", 0.5, "11100")}), 9, 9);
  REQUIRE(flips.size() == 1);
  CHECK(flips[0].coords[kPress] == "a");
  CHECK(flips[0].right == 3);
  CHECK(flips[0].flipped == 2);
}

TEST_CASE("each alarm sounds for its fault, and none for a healthy study") {
  const Records healthy = cell("a", 0.5, "1100");
  CHECK(warnings_beside_none(healthy).empty());
  CHECK(warnings_beside_none(changed(healthy, [](Record& one) { one.measured_ratio = 0.3; })) ==
        "the measured ratio is far from the requested one: a at 0.5 (0.30)");
  const auto cut_off = [](Record& one) { one.finish_reason = "length"; };
  CHECK(warnings_beside_none(changed(healthy, cut_off)).empty());
  CHECK(warnings_about(study_of({changed(cell("none", 0, "1110"), cut_off)}).cells).empty());
  CHECK(joined(warnings_about(study_of({changed(cell("none", 0, "1100"), cut_off)}).cells))
            .ends_with("before they were right: niah at 1024 tokens, question_hidden (2 of 4)"));
  CHECK(warnings_beside_none(changed(healthy, [](Record& one) { one.truncated_tokens = 9; })) ==
        "contexts were truncated: niah at 1024 tokens, question_hidden (4 of 4)");
  CHECK(warnings_beside_none(changed(healthy, [](Record& one) { one.error = "no memory"; })) ==
        "failed, and left out of the scores (no memory, as in sample niah/0): a at 0.5 (4 of 4)");
  CHECK(warnings_beside_none(changed(healthy, [](Record& one) {
          one.prompt_hash = "other";
        })).starts_with("the prompts are not those of none"));
  CHECK(warnings_beside_none(changed(healthy, [](Record& one) {
          one.warnings = {"nothing was evicted"};
        })) == "nothing was evicted: a at 0.5 (4 of 4)");
  CHECK(warnings_beside_none(cell("no_context", 0.99, "0001")).empty());
  CHECK(warnings_beside_none(cell("no_context", 0.99, "1111"))
            .starts_with("the baseline is hardly above no_context"));
  CHECK(
      joined(warnings_about(study_of({cell("none", 0, right(1, 20))}).cells)) ==
      "the baseline is too low to compare presses on: niah at 1024 tokens, question_hidden (5.0)");

  Records twin = cell("b", 0.5, "1100");
  for (size_t at = 0; at < 4; ++at) {
    CHECK(warnings_about(study_of({healthy, twin}).cells).empty());
    twin[at].kept_hash = healthy[at].kept_hash;
  }
  CHECK(joined(warnings_about(study_of({healthy, twin}).cells)) ==
        "two cells keep identical sets of every context: a at 0.5 = b at 0.5");
}

TEST_CASE("folders that agree are pooled, and their shared cell counts once") {
  const Study study = combine({study_of({cell("none", 0, "11"), cell("a", 0.5, "10")}, "one"),
                               study_of({cell("none", 0, "11"), cell("b", 0.5, "00")}, "two")});
  CHECK(study.cells.size() == 3);
  CHECK(study.warnings.empty());
  CHECK(aggregate_of(leaderboard(study, {}), "b").delta->mean == -100);
}

TEST_CASE("folders that differ in prompts, template or scorer stay apart, and say why") {
  Study first = study_of({cell("none", 0, "11")}, "one");
  first.settings["chat_template"] = "true";
  const Records pressed = cell("a", 0.5, "10");
  Study second = study_of({pressed}, "two");
  std::string cause;
  SUBCASE("prompts") {
    second = study_of({changed(pressed, [](Record& one) { one.prompt_hash = "x"; })}, "two");
    cause = "they differ in the prompt's tokens";
  }
  SUBCASE("scorer") {
    second.cells[0].info.metric = "exact_match";
    cause = "they differ in the metric (string_match vs. exact_match)";
  }
  SUBCASE("template") {
    second.settings["chat_template"] = "false";
    cause = "they differ in chat_template (true vs. false)";
  }
  const Study study = combine({first, second});
  CHECK(study.warnings.at(0).starts_with("one and two are shown as separate runs: " + cause));
  CHECK(rows_of(table_sheet(study, {}).grids.at(0)).starts_with("one|none"));
  CHECK(!aggregate_of(leaderboard(study, {}), "a").delta);
}

TEST_CASE("models share a table, each with its own baseline") {
  const auto of_big = [](const Records& records) {
    return changed(records, [](Record& one) { one.cell.model = "big"; });
  };
  const Study study =
      combine({study_of({cell("none", 0, "10"), cell("a", 0.5, "10")}),
               study_of({of_big(cell("none", 0, "11")), of_big(cell("a", 0.5, "10"))})});
  CHECK(rows_of(table_sheet(study, {}).grids.at(0)) ==
        "tiny|none|50.0\ntiny|a|50.0\nbig|none|100.0\nbig|a|50.0");
  CHECK(leaderboard(study, {}).at(1).delta->mean == 0);
  CHECK(leaderboard(study, {}).at(3).delta->mean == -50);
}

TEST_CASE("a selection keeps the references, and names what there is") {
  Study study = study_of({cell("none", 0, "1"), cell("a", 0.25, "1"), cell("a", 0.5, "0")});
  CHECK(error_of([&] { select({.ratios = {0.3}}, study); }) ==
        "study: no cell has the ratio 0.3; there are: 0, 0.25, 0.5");
  select({.ratios = {0.5}}, study);
  CHECK(rows_of(table_sheet(study, {}).grids.at(0)) == "none|100.0\na|0.0");
}

TEST_CASE("a press's name selects it with any parameters, and a call or label only itself") {
  const auto selected = [](const Texts& presses) {
    Study study =
        study_of({cell("a", 0.5, "1"), cell("a(x=1)", 0.5, "1"), cell("ab", 0.5, "1"),
                  cell("wrap(a)", 0.5, "1"),
                  changed(cell("c(x=2)", 0.5, "1"), [](Record& one) { one.cell.label = "wrap"; })});
    select({.presses = presses}, study);
    Texts calls;
    for (const CellResults& one : study.cells) calls.push_back(one.info.press);
    return calls;
  };
  CHECK(selected({"a"}) == Texts{"a", "a(x=1)"});
  CHECK(selected({"a()"}) == Texts{"a"});
  CHECK(selected({"a(x=1)", "ab"}) == Texts{"a(x=1)", "ab"});
  CHECK(selected({"c"}) == Texts{"c(x=2)"});
  CHECK(selected({"wrap"}) == Texts{"c(x=2)", "wrap(a)"});
  CHECK(error_of([&] { selected({"a", "c()"}); }) ==
        "study: no cell has the press c(); there are: a, a(x=1), ab, c(x=2), wrap, wrap(a)");
}

TEST_CASE("curves lie at the measured ratio and bytes") {
  const Study study =
      study_of({cell("none", 0, "11"),
                changed(cell("a", 0.75, "10"), [](Record& one) { one.measured_ratio = 0.7; })});
  const Panel panel = make_figure(study, "ratio", "score").panels.at(0);
  CHECK(panel.levels.at(0).points.at(0).y == 100);
  CHECK(panel.curves.at(0).points.at(0).x == near(0.7));
  CHECK(panel.curves.at(0).points.at(0).y == 50);
  CHECK(make_figure(study, "bytes", "score").panels.at(0).curves.at(0).points.at(0).x == 0.25);
  CHECK(make_figure(study, "depth", "score").panels.empty());
}

TEST_CASE("heat maps are by length and depth, and by head and layer") {
  Records records = cell("a", 0.5, "1011");
  for (size_t at = 0; at < 4; ++at) {
    records[at].cell.context_length = at < 3 ? 1024 : 2048;
    records[at].metrics = {{"depth", at < 2 ? 0 : 100}, {"cache_heads", 2}};
    records[at].layer_metrics["kept_share"] = {0, 0.25, 0.5, 0.75, 1, 0.5};
  }
  const Study study = study_of({records});
  const Panel depth = make_figure(study, "depth", "score").panels.at(0);
  CHECK(joined(depth.row_names) == "1024\n2048");
  CHECK(depth.heat.at(0) == std::vector{50.0, 100.0});
  CHECK(std::isnan(depth.heat.at(1).at(0)));
  const Panel kept = make_figure(study, "kept", "score").panels.at(0);
  CHECK(kept.heat == std::vector<std::vector<double>>{{0, 50, 100}, {25, 75, 50}});
}

}  // namespace
}  // namespace kvbench::results

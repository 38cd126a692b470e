// Verdicts follow the bytes that a cell held. The full cache is 1 MiB, of 1,024 tokens.
#include "base/json.h"
#include "results/analysis/warnings.h"
#include "results/render/figures.h"
#include "results/render/findings.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

constexpr int64_t kEntryBytes = 1024;

// The lines of the text table that start with these names, with single blanks.
std::string lines_of(const Study& study, const Texts& names, TableOptions options = {}) {
  options.no_intervals = true;
  const std::string text = '\n' + render_table(study, options);
  Texts lines;
  for (const std::string& name : names) {
    const size_t start = text.find('\n' + name + ' ') + 1;
    REQUIRE(start > 0);
    std::string& line = lines.emplace_back();
    for (const char letter : text.substr(start, text.find('\n', start) - start)) {
      if (letter != ' ' || !line.ends_with(' ')) line += letter;
    }
  }
  return joined(lines);
}

Json row_of(const Study& study, const std::string& press, TableOptions options = {}) {
  options.format = "json";
  const Json table = Json::parse(render_table(study, options));
  for (const Json& row : table["rows"]) {
    if (row["press"] == press) return row;
  }
  FAIL("no row of " << press);
  return {};
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

void evict_nothing(Record& line) {
  line.measured_ratio = 0;
  line.cache_bytes = line.final_cache_bytes = kMiB;
}

void quarter_bytes(Record& line) { line.final_cache_bytes = line.cache_bytes /= 4; }

void answer_at_length(Record& line) {
  line.new_tokens = 5120;
  line.final_cache_bytes += 5120 * kEntryBytes;
}

// A budget of 2,048 entries, which the context does not fill.
void take_token_budget(Record& line) {
  evict_nothing(line);
  answer_at_length(line);
  line.cell.compression_ratio.reset();
  line.cell.token_budget = 2048;
}

TEST_CASE("only the best mean is bold, and the JSON's best keeps its meaning") {
  const Study study =
      study_of({cell("good", 0.5, "11"), cell("tied", 0.5, "11"), cell("poor", 0.5, "00")});
  CHECK(lines_of(study, {"good", "tied", "poor"}) == "good 100.0*\ntied 100.0*\npoor 0.0†");
  const std::string markdown = render_table(study, {.format = "markdown", .no_intervals = true});
  CHECK(has(markdown, "| good | **100.0** |"));
  CHECK(has(markdown, "| poor | 0.0† |"));
  CHECK(has(render_table(study, {.format = "latex"}), R"(poor & 0.0$^\dagger$)"));
  CHECK(row_of(study, "poor")["best"] == true);
  CHECK(row_of(study, "poor")["top"] == false);
  CHECK(row_of(study, "good")["top"] == true);
}

TEST_CASE("the heading counts contexts, which samples may share") {
  const Study study =
      study_of({changed(cell("a", 0.5, "101"), [](Record& line) { line.context_id = "one"; })});
  CHECK(table_sheet(study, {}).grids.at(0).title.ends_with("3 samples, 1 context"));
}

TEST_CASE("a cell over its budget is marked, and is in no verdict") {
  const Study study = study_of({cell("none", 0, right(40, 40)), cell("random", 0.5, right(5, 40)),
                                cell("knorm", 0.5, right(30, 40)),
                                changed(cell("idle", 0.5, right(40, 40)), evict_nothing),
                                changed(cell("lazy", 0.5, right(39, 40)), evict_nothing)});
  CHECK(lines_of(study, {"idle", "knorm"}) == "idle 100.0 @0.00 100% over budget\nknorm 75.0* 50%");
  const Json idle = row_of(study, "idle", {.max_loss = 30});
  CHECK(idle["over_budget"] == true);
  CHECK(idle["best"] == false);
  CHECK(idle["largest_by_mean"] == false);
  CHECK(row_of(study, "knorm", {.max_loss = 30})["largest_by_mean"] == true);
  CHECK(tolerance_grids(leaderboard(study, {}), 30).at(0).rows.at(0).at(0).text ==
        "idle (over budget)");
  CHECK(control_grids(study).at(0).rows.at(0).at(2).text == "knorm (+62.5)");
  CHECK(make_figure(study, "ratio", "score").panels.at(0).curves.at(0).name ==
        "idle (over budget)");
}

TEST_CASE("what counts as over budget scales with the budget") {
  const auto is_over = [](double asked, double measured) {
    Records records = cell("a", asked, "1");
    records[0].measured_ratio = measured;
    records[0].cache_bytes = static_cast<int64_t>((1 - measured) * kMiB);
    return row_of(study_of({records}), "a")["over_budget"] == true;
  };
  CHECK_FALSE(is_over(0.5, 0.46));
  CHECK(is_over(0.5, 0.44));
  CHECK(is_over(0.95, 0.92));  // it keeps 1.6 times its share
  CHECK(is_over(0.04, 0));
  CHECK_FALSE(is_over(0, 0));
  CHECK_FALSE(is_over(0.5, 0.75));
}

TEST_CASE("one task over budget keeps the average out of the verdict") {
  const Study study = study_of(
      {cell("a", 0.5, "11", "long"), changed(cell("a", 0.5, "11", "short"), evict_nothing)});
  CHECK(row_of(study, "a")["over_budget"] == true);
}

TEST_CASE("only like sizes compete, and each shows its share") {
  const Study study = study_of({cell("none", 0, right(40, 40)), cell("a", 0.5, right(38, 40)),
                                cell("random", 0.5, right(20, 40)),
                                changed(cell("small_a", 0.5, right(8, 40)), quarter_bytes),
                                changed(cell("small_b", 0.5, right(7, 40)), quarter_bytes),
                                changed(cell("kivi", 0, right(40, 40)), [](Record& line) {
                                  quarter_bytes(line);
                                  line.cell.compression_ratio.reset();
                                })});
  CHECK(lines_of(study, {"a", "random", "small_a", "small_b", "kivi"}) ==
        "a 95.0* 50%\nrandom 50.0 50%\nsmall_a 20.0* 12%\nsmall_b 17.5† 12%\nkivi 100.0 25%");
  CHECK(row_of(study, "small_a")["held_share"] == 0.125);
  const GridRow verdict = control_grids(study).at(0).rows.at(0);
  CHECK(verdict.at(2).text == "a (+45.0)");
  CHECK(verdict.at(4).text == "-");
  CHECK(make_figure(study, "ratio", "score").panels.at(0).curves.back().name ==
        "small_b (fewer bytes)");
}

TEST_CASE("beside a press that evicts from long answers, all are measured at the end") {
  const Records h2o = changed(cell("h2o", 0, "11"), [](Record& line) {
    take_token_budget(line);
    line.cache_bytes += 60'000;
    line.final_cache_bytes = 2048 * kEntryBytes;
    line.metrics["peak_head_entries"] = 2049;
  });
  const Records idle = changed(cell("idle", 0, "11"), [](Record& line) {
    take_token_budget(line);
    line.metrics["peak_head_entries"] = 6150;
  });
  const Study study = study_of({changed(cell("none", 0, "11"), answer_at_length), h2o, idle,
                                changed(cell("knorm", 0.5, "10"), answer_at_length)});
  const Panel panel = make_figure(study, "bytes", "score").panels.at(0);
  CHECK(panel.x_label == "cache when the answer ends (MiB)");
  CHECK(panel.curves.at(0).points.at(0).x == 2);
  CHECK(panel.curves.at(2).points.at(0).x == 5.5);
  const Json row = row_of(study, "h2o");
  CHECK(row["held_share"].get<double>() == near(1.0 / 3));
  CHECK(row["cache_bytes"] == kMiB + 60'000);
  CHECK(row["over_budget"] == false);
  CHECK(row_of(study, "idle")["over_budget"] == true);
  CHECK(has(joined(warnings_about(study.cells)),
            "more was kept than the budget allows: idle at 2048"));
}

TEST_CASE("without bytes, a cell that repeats the baseline is named and has no verdict") {
  const auto peer = [](const std::string& press, double ratio, std::string_view marks) {
    return changed(cell(press, ratio, marks), [](Record& line) {
      line.cache_bytes = line.final_cache_bytes = line.full_cache_bytes = 0;
    });
  };
  const Study study = study_of({peer("none", 0, "1110"), peer("idle", 0.5, "1110"),
                                peer("other", 0.5, "1101"), peer("poor", 0.5, "0000")});
  CHECK(repetition_warning(study.cells).value_or("").ends_with("evicted nothing: idle at 0.5"));
  CHECK(lines_of(study, {"idle", "other"}) == "idle 75.0 as none\nother 75.0*");
  CHECK_FALSE(repetition_warning(study_of({cell("none", 0, "10"), cell("a", 0.5, "10")}).cells));
}

TEST_CASE("sizes have units, and their intervals stop at zero") {
  Records records = cell("a", 0.5, "11");
  records[0].peak_cache_bytes = 5 * kMiB;
  records[1].peak_cache_bytes = 7 * kMiB;
  const Study study = study_of({records});
  // The mean is 6, its standard error 1, and Student's t for one degree of freedom 12.706.
  CHECK(has(render_table(study, {.metric = "peak_cache_bytes"}), "6.0 MiB [0.0, 18.8] MiB"));
  const Panel panel = make_figure(study, "ratio", "peak_cache_bytes").panels.at(0);
  CHECK(panel.y_label == "peak_cache_bytes (MiB)");
  CHECK(panel.curves.at(0).points.at(0).y == 6);
}

TEST_CASE("token budgets beyond the context are ordered by their size") {
  const auto budget = [](int64_t tokens, std::string_view marks) {
    Records records = changed(cell("a", 0, marks), evict_nothing);
    for (Record& line : records) {
      line.cell.compression_ratio.reset();
      line.cell.token_budget = tokens;
      line.cell.cell_id += std::to_string(tokens);
    }
    return records;
  };
  const Study study = study_of({cell("none", 0, "11"), budget(2000, "00"), budget(4000, "11")});
  CHECK(tolerance_grids(leaderboard(study, {}), 5).at(0).rows.at(0).at(1).text == "4000 tokens");
}

}  // namespace
}  // namespace kvbench::results

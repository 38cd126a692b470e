// Parameters as dimensions, and tables over several benchmarks, on studies worked out by hand.
#include "base/json.h"
#include "results/import/combine.h"
#include "results/render/figures.h"
#include "results/render/table.h"
#include "support.h"

namespace kvbench::results {
namespace {

Records with_params(const std::string& press, const std::string& params, std::string_view marks,
                    const std::string& label = "", double ratio = 0.5) {
  Records records = cell(press, ratio, marks);
  for (Record& record : records) {
    record.cell.params = {params};
    if (!label.empty()) record.cell.label = label;
  }
  return records;
}

// The header and the rows, without the marks and the two columns of sizes.
std::string layout_text(const Grid& grid) {
  Texts lines(1 + grid.rows.size());
  for (size_t column = 0; column < grid.header.size(); ++column) {
    if (grid.header[column] == "measured" || grid.header[column] == "cache") continue;
    const char* gap = column == 0 ? "" : "|";
    lines[0] += gap + grid.header[column];
    for (size_t row = 0; row < grid.rows.size(); ++row)
      lines[row + 1] += gap + grid.rows[row].at(column).text;
  }
  return joined(lines);
}

std::string only_table(const Study& study, const TableOptions& options) {
  const Sheet sheet = table_sheet(study, options);
  REQUIRE(sheet.grids.size() == 1);
  return layout_text(sheet.grids[0]);
}

std::string by_param(const Study& study, const std::string& name) {
  return only_table(study, {.rows = {"press"}, .columns = "param:" + name});
}

Study windows() {
  return study_of(
      {cell("none", 0, "1111"), with_params("knorm", "{}", "1000"),
       with_params("snapkv", R"({"window":64,"kernel":5})", "1110"),
       with_params("snapkv(window=128)", R"({"window":128,"kernel":5})", "1111"),
       with_params("snapkv(window=8)", R"({"window":8,"kernel":5})", "1100"),
       with_params("snapkv(window=8,kernel=3)", R"({"window":8,"kernel":3})", "0000"),
       with_params("adakv(snapkv(window=8))",
                   R"j({"press":"snapkv(window=8)","press.window":8,"press.kernel":5})j", "1110"),
       with_params("adakv(snapkv)", R"({"press":"snapkv","press.window":64,"press.kernel":5})",
                   "1111")});
}

TEST_CASE("a parameter gives columns in numeric order, across which the baselines repeat") {
  CHECK(by_param(windows(), "window") ==
        "press|window=8|window=64|window=128\n"
        "none|100.0|100.0|100.0\n"
        "adakv(snapkv)|75.0|100.0|\n"
        "knorm|25.0|25.0|25.0\n"
        "snapkv|50.0|75.0|100.0\n"
        "snapkv(kernel=3)|0.0||");
  CHECK(by_param(windows(), "press").ends_with("\nadakv|75.0|100.0"));
}

TEST_CASE("as rows, a parameter brings the press with it, and two parameters cross") {
  Study study = windows();
  select({.presses = {"snapkv", "knorm"}}, study);
  CHECK(only_table(study, {.rows = {"param:window"}}) ==
        "press|window|ratio "
        "0.5\nnone|-|100.0\nknorm|-|25.0\nsnapkv|8|50.0\nsnapkv|64|75.0\nsnapkv|128|100.0\nsnapkv("
        "kernel=3)|8|0.0");
  CHECK(only_table(study, {.rows = {"param:kernel"}, .columns = "param:window"})
            .ends_with("knorm|-|25.0|25.0|25.0\nsnapkv|3|0.0||\nsnapkv|5|50.0|75.0|100.0"));
}

TEST_CASE("a sweep keeps its label, and presses that differ otherwise never share a row") {
  const auto named = [](const char* one, const char* other, const char* baseline) {
    return by_param(study_of({with_params("a(n=1)", R"({"n":1})", "10", one),
                              with_params("a(n=2)", R"({"n":2})", "11", other),
                              with_params("b", "{}", "00", baseline)}),
                    "n");
  };
  CHECK(named("Ours (n=1)", "Ours (n=2)", "B") == "press|n=1|n=2\nB|0.0|0.0\nOurs|50.0|100.0");
  CHECK(named("Small", "Large", "B") == "press|n=1|n=2\nB|0.0|0.0\na|50.0|100.0");
  CHECK(named("Ours (n=1)", "Ours (n=2)", "Ours") ==
        "press|n=1|n=2\nOurs|0.0|0.0\nOurs'|50.0|100.0");
}

TEST_CASE("a name that fits two parameters of a press is refused, with names that do not") {
  const Study study = study_of(
      {with_params("outer(inner(e=1))", R"j({"press":"inner(e=1)","press.e":1,"e":1})j", "10"),
       with_params("outer(inner(e=1),e=2)", R"j({"press":"inner(e=1)","press.e":1,"e":2})j",
                   "11")});
  CHECK(error_of([&] { by_param(study, "e"); }) ==
        "param:e fits several parameters of outer(inner(e=1)); name one of param:inner.e, "
        "param:outer.e");
  CHECK(by_param(study, "outer.e") == "press|outer.e=1|outer.e=2\nouter(inner(e=1))|50.0|100.0");
  CHECK(by_param(study, "inner.e") == "press|inner.e=1\nouter(inner)|50.0\nouter(inner,e=2)|100.0");
  CHECK(by_param(study, "press.e") == "press|press.e=1\nouter(inner)|50.0\nouter(inner,e=2)|100.0");
  CHECK(error_of([] { by_param(windows(), "windw"); }) ==
        R"(study: unknown parameter "windw"; did you mean "window"?)");
}

// Each series as its name and its points, or its level.
std::string series_text(const Panel& panel) {
  Texts lines;
  for (const std::vector<Series>* all : {&panel.levels, &panel.curves}) {
    for (const Series& series : *all) {
      std::string& line = lines.emplace_back(series.name);
      for (const Series::Point& point : series.points) {
        line += series.is_level ? fmt::format(" ={}", point.y)
                                : fmt::format(" {}:{}", point.x, point.y);
      }
    }
  }
  return joined(lines);
}

TEST_CASE("a figure by a parameter has a panel for each budget, with that budget's baselines") {
  const Study study = study_of(
      {cell("none", 0, "1111"), cell("b", 0.5, "1100"), cell("b", 0.75, "1000"),
       with_params("a(n=16)", R"({"n":16})", "1111"), with_params("a(n=2)", R"({"n":2})", "1110"),
       with_params("a(n=2)", R"({"n":2})", "0000", "", 0.75)});
  const Figure figure = make_figure(study, "param:n", "score");
  REQUIRE(figure.panels.size() == 2);
  CHECK(figure.panels[1].title == "ratio 0.75");
  CHECK(figure.panels[0].x_names == Texts{"2", "16"});
  CHECK(series_text(figure.panels[0]) == "none =100\na 2:75 16:100\nb =50");
  CHECK(series_text(figure.panels[1]) == "none =100\na 2:0\nb =25");
}

TEST_CASE(
    "words are spaced evenly, and a press without a budget meets baselines at all of theirs") {
  const auto own_ratio = [](Record& record) { record.cell.compression_ratio.reset(); };
  const Study study =
      study_of({cell("b", 0.5, "1100"), cell("b", 0.75, "1000"),
                changed(with_params("a(by=max)", R"({"by":"max"})", "1111"), own_ratio),
                changed(with_params("a(by=sum)", R"({"by":"sum"})", "1110"), own_ratio)});
  const Panel panel = make_figure(study, "param:by", "score").panels.at(0);
  CHECK(panel.x_is_index);
  CHECK(series_text(panel) == "a 0:100 1:75\nb at 0.5 =50\nb at 0.75 =25");
}

Study two_benchmarks() {
  const auto longbench = [](Record& record) {
    record.cell.task = "longbench";
    record.cell.context_length.reset();
  };
  return study_of({cell("a", 0.5, "10", "x"), cell("a", 0.5, "11", "y"),
                   changed(cell("a", 0.5, "1000", "lcc"), longbench)});
}

TEST_CASE("columns of tasks span the benchmarks, each of which has its own average") {
  const Study study = two_benchmarks();
  CHECK(only_table(study, {.columns = "task"}) ==
        "ratio|press|lcc|x|y|average\n0.5|a|25.0|50.0|100.0|75.0");
  CHECK(only_table(study, {.columns = "benchmark"}) ==
        "ratio|press|longbench|ruler, 1024 tokens\n0.5|a|25.0|75.0");
  CHECK(only_table(study, {.columns = "benchmark,ratio"}) ==
        "press|ratio 0.5|ratio 0.5\na|25.0|75.0");
  const std::string latex = render_table(study, {.format = "latex", .columns = "task"});
  CHECK(
      latex.find(
          R"(\multicolumn{4}{c}{} & \multicolumn{1}{c}{longbench} & \multicolumn{3}{c}{ruler, 1024 tokens} \\)"
          "\n"
          R"(\cmidrule(lr){5-5}\cmidrule(lr){6-8})") != std::string::npos);
  CHECK(latex.find('!') == latex.rfind("{!}") + 1);  // no cell is marked as lacking tasks
}

TEST_CASE("rows of different lengths do not count as lacking each other's tasks") {
  const Records longer =
      changed(cell("a", 0.5, "11"), [](Record& one) { one.cell.context_length = 2048; });
  const Grid grid = table_sheet(study_of({cell("a", 0.5, "10"), longer}),
                                {.rows = {"length", "press"}, .no_intervals = true})
                        .grids.at(0);
  CHECK(grid.rows.at(0).at(2).detail.empty());
}

TEST_CASE("tables that share a caption keep their own titles and get labels of their own") {
  const std::string latex =
      render_table(two_benchmarks(), {.format = "latex", .caption = "5% less", .label = "tab:a"});
  for (const char* part :
       {R"(\caption{5\% less (tiny, longbench)", R"(\caption{5\% less (tiny, ruler)",
        R"(\label{tab:a})", R"(\label{tab:a-2})"}) {
    CHECK(latex.find(part) != std::string::npos);
  }
  CHECK_THROWS_AS(check_label("a}b"), InputError);
}

}  // namespace
}  // namespace kvbench::results

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/format/escape.h"
#include "results/format/grid.h"
#include "results/format/ordered_map.h"
#include "results/render/compare_output.h"

namespace kvbench::results {
namespace {

std::string headline(const Comparison& comparison) {
  const std::string cells = counted(std::ssize(comparison.verdicts), "cell");
  if (comparison.failed() == 0) return fmt::format("Passed: {}", cells);
  return fmt::format("FAILED: {} of {}", comparison.failed(), cells);
}

std::string causes_of(const Verdict& verdict) {
  return fmt::format("{}", fmt::join(verdict.failures, "; "));
}

std::vector<std::string> failure_lines(const Comparison& comparison) {
  std::vector<std::string> lines;
  for (const Verdict& verdict : comparison.verdicts) {
    if (verdict.failures.empty()) continue;
    lines.push_back(fmt::format("{} ({}): {}", cell_name(verdict.cell),
                                sample_set_name(verdict.cell), causes_of(verdict)));
  }
  return lines;
}

GridRow row_of(const Verdict& verdict) {
  const NumberStyle style{.scale = scale_of(verdict.cell, kScore)};
  const auto score = [&](const std::optional<Estimate>& value) {
    return GridCell{.text = value ? style.number(value->mean) : "-"};
  };
  const std::optional<Estimate>& change = verdict.change;
  return {{.text = cell_name(verdict.cell)},
          {.text = verdict.failures.empty() ? "ok" : "FAILED"},
          score(verdict.before),
          score(verdict.after),
          {.text = change ? style.difference(change->mean) : "-",
           .detail = change ? style.interval(change->ci95) : ""},
          {.text = verdict.p_value ? p_value_text(*verdict.p_value) : "-"},
          {.text = verdict.kl_rise ? NumberStyle{.digits = 4}.difference(*verdict.kl_rise) : "-"}};
}

Sheet sheet_of(const Comparison& comparison) {
  OrderedMap<std::string, std::vector<GridRow>> tasks;
  for (const Verdict& verdict : comparison.verdicts) {
    tasks[sample_set_name(verdict.cell)].push_back(row_of(verdict));
  }
  Sheet sheet{.notes = comparison.notes};
  for (const auto& [task, rows] : tasks) {
    sheet.grids.push_back(
        {.title = task,
         .header = {"cell", "verdict", "base", "new", "change [95%]", "p (Holm)", "kl change"},
         .text_columns = 2,
         .rows = rows});
  }
  return sheet;
}

}  // namespace

std::string comparison_text(const Comparison& comparison) {
  std::string text = to_text(sheet_of(comparison)) + '\n';
  for (const std::string& line : failure_lines(comparison)) text += printable(line) + '\n';
  return text + headline(comparison) + '\n';
}

std::string comparison_markdown(const Comparison& comparison) {
  std::string text = "## " + headline(comparison) + "\n\n";
  for (const std::string& line : failure_lines(comparison)) {
    text += "- Failed: " + escape_markdown(line) + '\n';
  }
  return text + (comparison.failed() > 0 ? "\n" : "") + to_markdown(sheet_of(comparison));
}

std::string comparison_junit(const Comparison& comparison) {
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"kvbench compare\" tests=\"{}\" failures=\"{}\" errors=\"0\">\n",
      comparison.verdicts.size(), comparison.failed());
  for (const Verdict& verdict : comparison.verdicts) {
    xml +=
        fmt::format(R"(    <testcase classname="{}" name="{}")",
                    escape_xml(sample_set_name(verdict.cell)), escape_xml(cell_name(verdict.cell)));
    xml += verdict.failures.empty()
               ? "/>\n"
               : fmt::format(">\n      <failure message=\"{}\"/>\n    </testcase>\n",
                             escape_xml(causes_of(verdict)));
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace kvbench::results

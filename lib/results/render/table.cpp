#include "results/render/table.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/suggest.h"
#include "results/render/findings.h"
#include "results/render/pivot.h"
#include "results/render/speed_table.h"
#include "results/render/table_data.h"

namespace kvbench::results {
namespace {

constexpr std::string_view kStatistics = "stats";

Dimension find_dimension(const std::string& name) {
  // Runs are always told apart, and benchmarks never share a table.
  const std::vector<std::string> known{"press",  "ratio",    "task", "category",
                                       "length", "protocol", "model"};
  if (std::ranges::count(known, name) == 0) {
    throw InputError("{}", unknown_name("dimension", name, known));
  }
  return static_cast<Dimension>(std::ranges::find(kDimensionNames, name) - kDimensionNames.begin());
}

bool varies(const Study& study, Dimension dimension) {
  std::set<std::string> names;
  for (const CellResults& cell : study.cells) names.insert(place_of(cell)[dimension]);
  return names.size() > 1;
}

bool shows(const Layout& layout, Dimension dimension) {
  return layout.columns == dimension || std::ranges::count(layout.rows, dimension) > 0;
}

Layout layout_of(const Study& study, const TableOptions& options) {
  Layout layout{.digits = options.digits, .intervals = !options.no_intervals};
  if (options.columns != kStatistics) layout.columns = find_dimension(options.columns);
  if (varies(study, kRun)) layout.rows.push_back(kRun);
  for (const std::string& name : options.rows) {
    if (shows(layout, find_dimension(name))) {
      throw InputError("{} is named twice among the rows and columns (which are {})", name,
                       options.columns);
    }
    layout.rows.push_back(find_dimension(name));
  }
  if (!options.rows.empty()) return layout;
  for (const Dimension dimension : {kModel, kRatio, kPress}) {
    if (!shows(layout, dimension) && (dimension != kModel || varies(study, kModel))) {
      layout.rows.push_back(dimension);
    }
  }
  return layout;
}

void check_against(const Study& study, const std::string& against) {
  std::set<std::string> labels;
  for (const CellResults& cell : study.cells) {
    if (cell.info.press == against) return;
    labels.insert(cell.info.label);
  }
  if (against == kBaselinePress || labels.contains(against)) return;
  throw InputError("--against: {}", unknown_name("press", against, {labels.begin(), labels.end()}));
}

Contest contest_of(const Layout& layout, const TableOptions& options) {
  Contest contest{.measure = options.metric, .against = options.against};
  if (shows(layout, kTask)) {
    contest.averaged = {};
  } else if (shows(layout, kCategory)) {
    contest.averaged = {kTask};
  }
  return contest;
}

// Adds the mean of the columns, where papers have one.
void add_averages(const Study& study, Contest contest, Dimension columns,
                  std::vector<Entry>& entries) {
  if ((columns != kTask && columns != kCategory && columns != kLength) || !varies(study, columns)) {
    return;
  }
  contest.balanced = columns;
  contest.averaged.push_back(columns);
  if (columns == kTask) contest.averaged.push_back(kCategory);
  std::map<Place, std::set<std::string>> names;
  for (const Entry& entry : entries) {
    names[without(entry.panel(), contest.averaged)].insert(entry.place[columns]);
  }
  for (Entry& entry : leaderboard(study, contest)) {
    if (names[entry.panel()].size() < 2) continue;
    entry.place[columns] = kAverage;
    entries.push_back(std::move(entry));
  }
}

std::vector<Entry> entries_of(const Study& study, const Layout& layout,
                              const TableOptions& options) {
  check_measure(study, options.metric);
  check_against(study, options.against);
  const Contest contest = contest_of(layout, options);
  std::vector<Entry> entries = leaderboard(study, contest);
  if (layout.columns) add_averages(study, contest, *layout.columns, entries);
  return entries;
}

}  // namespace

void check_measure(const Study& study, const std::string& measure) {
  if (measure == kScore) return;
  std::set<std::string> known;
  for (const CellResults& cell : study.cells) {
    if (!stratum_of(cell, measure).samples.empty()) return;
    for (const auto& [name, column] : cell.columns) known.insert(name);
  }
  if (measure.starts_with("pass@")) throw InputError("no sample has the repeats for {}", measure);
  throw InputError("{}: {}", study.name,
                   unknown_name("metric", measure, {known.begin(), known.end()}));
}

Sheet table_sheet(const Study& study, const TableOptions& options) {
  const Layout layout = layout_of(study, options);
  const std::vector<Entry> entries = entries_of(study, layout, options);
  Sheet sheet = pivot(study, entries, contest_of(layout, options), layout);
  if (options.max_loss) {
    std::ranges::move(tolerance_grids(entries, *options.max_loss), std::back_inserter(sheet.grids));
  }
  if (sheet.grids.empty()) sheet.notes.emplace_back("There are no results yet.");
  return sheet;
}

std::string render_table(const Study& study, const TableOptions& options) {
  if (options.format == "csv" || options.format == "json") {
    const std::vector<Entry> entries = entries_of(study, layout_of(study, options), options);
    return (options.format == "csv" ? entries_csv : entries_json)(study, entries, options);
  }
  Sheet sheet = table_sheet(study, options);
  Sheet speeds = speed_sheet(study, options);
  std::ranges::move(speeds.grids, std::back_inserter(sheet.grids));
  std::ranges::move(speeds.notes, std::back_inserter(sheet.notes));
  if (options.format == "text") return to_text(sheet);
  if (options.format == "markdown") return to_markdown(sheet);
  if (options.format == "latex") return to_latex(sheet);
  throw InputError(
      "{}", unknown_name("format", options.format, {"text", "markdown", "latex", "csv", "json"}));
}

}  // namespace kvbench::results

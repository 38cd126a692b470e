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
  for (const CellResults& cell : study.cells) names.insert(coords_of(cell)[dimension]);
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

RankingOptions ranking_of(const Layout& layout, const TableOptions& options) {
  RankingOptions ranking{.measure = options.metric, .against = options.against};
  if (shows(layout, kTask)) {
    ranking.averaged = {};
  } else if (shows(layout, kCategory)) {
    ranking.averaged = {kTask};
  }
  return ranking;
}

// Adds the mean of the columns, where papers have one.
void add_averages(const Study& study, RankingOptions ranking, Dimension columns,
                  std::vector<Aggregate>& aggregates) {
  if ((columns != kTask && columns != kCategory && columns != kLength) || !varies(study, columns)) {
    return;
  }
  ranking.balanced = columns;
  ranking.averaged.push_back(columns);
  if (columns == kTask) ranking.averaged.push_back(kCategory);
  std::map<Coords, std::set<std::string>> names;
  for (const Aggregate& aggregate : aggregates) {
    names[without(aggregate.panel(), ranking.averaged)].insert(aggregate.coords[columns]);
  }
  for (Aggregate& aggregate : leaderboard(study, ranking)) {
    if (names[aggregate.panel()].size() < 2) continue;
    aggregate.coords[columns] = kAverage;
    aggregates.push_back(std::move(aggregate));
  }
}

std::vector<Aggregate> aggregates_of(const Study& study, const Layout& layout,
                                     const TableOptions& options) {
  check_measure(study, options.metric);
  check_against(study, options.against);
  const RankingOptions ranking = ranking_of(layout, options);
  std::vector<Aggregate> aggregates = leaderboard(study, ranking);
  if (layout.columns) add_averages(study, ranking, *layout.columns, aggregates);
  return aggregates;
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
  const std::vector<Aggregate> aggregates = aggregates_of(study, layout, options);
  Sheet sheet = pivot(study, aggregates, ranking_of(layout, options), layout);
  if (options.max_loss) {
    std::ranges::move(tolerance_grids(aggregates, *options.max_loss),
                      std::back_inserter(sheet.grids));
  }
  if (sheet.grids.empty()) sheet.notes.emplace_back("There are no results yet.");
  return sheet;
}

std::string render_table(const Study& study, const TableOptions& options) {
  if (options.format == "csv" || options.format == "json") {
    const std::vector<Aggregate> aggregates =
        aggregates_of(study, layout_of(study, options), options);
    return (options.format == "csv" ? aggregates_csv : aggregates_json)(study, aggregates, options);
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

#include "results/render/table.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/suggest.h"
#include "results/analysis/ablation.h"
#include "results/record/turns.h"
#include "results/render/bytes_table.h"
#include "results/render/findings.h"
#include "results/render/pivot.h"
#include "results/render/speed_table.h"
#include "results/render/table_data.h"

namespace kvbench::results {
namespace {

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
  RankingOptions ranking{
      .measure = options.metric, .against = options.against, .size = layout.size};
  if (layout.shows(kTask)) {
    ranking.averaged = {};
  } else if (layout.shows(kCategory)) {
    ranking.averaged = {kTask};
  }
  return ranking;
}

// Adds the mean of the columns, where papers have one.
void add_averages(const Study& study, RankingOptions ranking, Dimension columns,
                  std::vector<Aggregate>& aggregates) {
  if (!varies(study, columns)) return;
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
  const RankingOptions ranking = ranking_of(layout, options);
  std::vector<Aggregate> aggregates = leaderboard(study, ranking);
  const auto averaged =
      std::ranges::find_if(layout.columns.rbegin(), layout.columns.rend(), [&](Dimension one) {
        return one == kTask || one == kCategory || (one == kLength && !layout.shows(kBenchmark));
      });
  if (averaged != layout.columns.rend()) add_averages(study, ranking, *averaged, aggregates);
  return aggregates;
}

// The numbers of a table, with the cells that they point to.
class TableNumbers {
 public:
  TableNumbers(const Study& study, const TableOptions& options)
      : layout(layout_of(study, options)), whole_(study) {
    check_measure(study, options.metric);
    check_against(study, options.against);
    if (layout.size != SizeKind::kHeld) {
      check_measure(study, layout.size == SizeKind::kRead ? "read_bytes" : "summed_cache_bytes");
    }
    if (layout.shows(kTurn)) by_turn_ = split_by_turn(study);
    aggregates = aggregates_of(shown(), layout, options);
    if (!by_turn_ || !varies(*by_turn_, kTurn)) return;
    for (Aggregate& aggregate : aggregates_of(study, layout, options)) {
      if (aggregate.coords[kTurn].empty()) aggregate.coords[kTurn] = "all turns";
      aggregates.push_back(std::move(aggregate));
    }
  }

  [[nodiscard]] const Study& shown() const { return by_turn_ ? *by_turn_ : whole_; }

  Layout layout;
  std::vector<Aggregate> aggregates;

 private:
  const Study& whole_;
  std::optional<Study> by_turn_;
};

// If the results need several tables, each keeps its own title after the caption.
void set_caption(const std::string& caption, Sheet& sheet) {
  for (Grid& grid : sheet.grids) {
    grid.title = sheet.grids.size() == 1 ? caption : fmt::format("{} ({})", caption, grid.title);
  }
  sheet.has_notes_below = true;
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
  const TableNumbers numbers(study, options);
  const std::vector<Aggregate>& aggregates = numbers.aggregates;
  const RankingOptions ranking = ranking_of(numbers.layout, options);
  Sheet sheet = options.columns == kByBytes
                    ? bytes_sheet(aggregates, ranking, numbers.layout)
                    : pivot(numbers.shown(), aggregates, ranking, numbers.layout);
  if (!study.complete) {
    sheet.notes.insert(sheet.notes.begin(), "Unfinished run: these figures may still change.");
  }
  if (options.caption) set_caption(*options.caption, sheet);
  sheet.label = options.label;
  if (options.max_loss) {
    std::ranges::move(tolerance_grids(aggregates, *options.max_loss),
                      std::back_inserter(sheet.grids));
  }
  if (sheet.grids.empty()) sheet.notes.emplace_back("There are no results yet.");
  return sheet;
}

std::string render_table(const Study& study, const TableOptions& options) {
  if (options.format == "csv" || options.format == "json") {
    const TableNumbers numbers(study, options);
    // Each row has all its parameters, so their names are only checked.
    const Ablation checked(study, numbers.layout.params);
    return (options.format == "csv" ? aggregates_csv : aggregates_json)(study, numbers.aggregates,
                                                                        options);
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

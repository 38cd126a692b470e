#include "results/render/speed_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis/display.h"
#include "results/format/ordered_map.h"
#include "results/render/layout.h"

namespace kvbench::results {
namespace {

GridCell time_cell(const Seconds& seconds, bool shows_spread) {
  const std::optional<double> median = median_of(seconds);
  if (!median) return {.text = "-"};
  GridCell cell{.text = seconds_text(*median), .sort_key = median};
  if (shows_spread && seconds.size() > 1 && *median > 0) {
    const auto [least, most] = std::ranges::minmax(seconds);
    cell.detail = fmt::format("~{:.0f}%", 50 * (most - least) / *median);
  }
  return cell;
}

GridCell bytes_cell(std::optional<double> bytes) {
  return {.text = bytes ? bytes_text(*bytes) : "-", .sort_key = bytes};
}

std::string title_of(const Speed& speed, const std::string& data_title) {
  const std::string& task = speed.cell.task == kUserDataTask ? data_title : speed.cell.task;
  return fmt::format("{}, {}, {}: each cell alone on {} and {} new, {}, {}, {}", speed.cell.model,
                     task, speed.cell.protocol, counted(speed.context_tokens, "token"),
                     speed.new_tokens, speed.device, speed.dtype, counted(speed.threads, "thread"));
}

using RowsByTitle = OrderedMap<std::string, std::vector<GridRow>>;

// `quality` holds the cells that come between the budget and the times.
GridRow speed_row(const CellInfo& cell, const Speed& speed, GridRow quality, bool shows_spread) {
  const std::string budget = budget_name(cell);
  GridRow row = std::move(quality);
  row.insert(row.begin(), {{.text = cell.shown_label()}, {.text = budget.empty() ? "-" : budget}});
  if (!speed.error.empty()) {
    row.push_back({.text = "error"});
    return row;
  }
  visit_times(speed, [&](const char* /*name*/, const Seconds& seconds) {
    row.push_back(time_cell(seconds, shows_spread));
  });
  row.push_back(bytes_cell(speed.cache_bytes));
  row.push_back(
      bytes_cell(speed.peak_device_bytes ? speed.peak_device_bytes : speed.peak_resident_bytes));
  return row;
}

Sheet sheet_of_speeds(const RowsByTitle& tables, std::vector<std::string> header,
                      bool shows_spread) {
  header.insert(header.end(),
                {"prefill", "scoring", "compaction", "question", "token", "cache", "memory"});
  Sheet sheet;
  for (auto [title, rows] : tables) {
    for (GridRow& row : rows) row.resize(header.size());
    sheet.grids.push_back({.title = title, .header = header, .text_columns = 2, .rows = rows});
  }
  if (sheet.grids.empty()) return sheet;
  sheet.notes.emplace_back("Times are medians. Memory is the peak, with the weights.");
  if (shows_spread) sheet.notes.emplace_back("After ~: half the range of the repeats.");
  return sheet;
}

}  // namespace

const Speed* speed_of(const Aggregate& aggregate) {
  const auto& first = aggregate.cells.front()->speed;
  const auto is_same = [&](const CellResults* cell) { return cell->speed == first; };
  return std::ranges::all_of(aggregate.cells, is_same) ? first.get() : nullptr;
}

Sheet speed_sheet(const std::vector<Speed>& speeds) {
  RowsByTitle tables;
  for (const Speed& speed : speeds)
    tables[title_of(speed, speed.cell.subtask)].push_back(speed_row(speed.cell, speed, {}, true));
  return sheet_of_speeds(tables, {"press", "ratio"}, /*shows_spread=*/true);
}

Sheet speed_sheet(const Study& study, const TableOptions& options) {
  if (!has_speeds(study)) return {};
  RowsByTitle tables;
  for (const Aggregate& aggregate : leaderboard(study, {.measure = options.metric})) {
    const Speed* speed = speed_of(aggregate);
    if (speed == nullptr) continue;
    GridCell quality{.text = "-"};
    if (aggregate.value) {
      const NumberStyle style = aggregate.style(options.digits);
      quality = {.text = style.number(aggregate.value->mean),
                 .detail = aggregate.incomplete ? "!" : "",
                 .sort_key = aggregate.value->mean};
    }
    const std::string& run = aggregate.coords[kRun];
    tables[(run.empty() ? "" : run + ", ") + title_of(*speed, aggregate.cells.front()->data_title)]
        .push_back(speed_row(aggregate.info(), *speed, {quality}, !options.no_intervals));
  }
  return sheet_of_speeds(tables, {"press", budget_heading(study), options.metric},
                         !options.no_intervals);
}

}  // namespace kvbench::results

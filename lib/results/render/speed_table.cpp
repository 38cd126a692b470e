#include "results/render/speed_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis/display.h"
#include "results/format/groups.h"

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

std::string title_of(const Speed& speed) {
  return fmt::format("{}, {}, {}: each cell alone on {} and {} new, {}, {}, {}", speed.cell.model,
                     speed.cell.task, speed.cell.protocol, counted(speed.context_tokens, "token"),
                     speed.new_tokens, speed.device, speed.dtype, counted(speed.threads, "thread"));
}

// Gathers rows into a grid for each title.
class SpeedSheet {
 public:
  explicit SpeedSheet(std::vector<std::string> quality_header, bool shows_spread)
      : header_(std::move(quality_header)), shows_spread_(shows_spread) {
    header_.insert(header_.begin(), {"press", "ratio"});
    header_.insert(header_.end(),
                   {"prefill", "scoring", "compaction", "question", "token", "cache", "memory"});
  }

  void add(const std::string& title, const CellInfo& cell, const Speed& speed, GridRow quality) {
    const std::string budget = budget_name(cell);
    GridRow row = std::move(quality);
    row.insert(row.begin(), {{.text = cell.label.empty() ? cell.press : cell.label},
                             {.text = budget.empty() ? "-" : budget}});
    if (speed.error.empty()) {
      visit_times(speed, [&](const char* /*name*/, const Seconds& seconds) {
        row.push_back(time_cell(seconds, shows_spread_));
      });
      row.push_back(bytes_cell(speed.cache_bytes));
      row.push_back(bytes_cell(speed.peak_device_bytes ? speed.peak_device_bytes
                                                       : speed.peak_resident_bytes));
    } else {
      row.push_back({.text = "error"});
      row.resize(header_.size());
    }
    rows_[title].push_back(std::move(row));
  }

  [[nodiscard]] Sheet finish() const {
    Sheet sheet;
    for (const auto& [title, rows] : rows_) {
      sheet.grids.push_back({.title = title, .header = header_, .text_columns = 2, .rows = rows});
    }
    if (sheet.grids.empty()) return sheet;
    sheet.notes.emplace_back("Times are medians. Memory is the peak, with the weights.");
    if (shows_spread_) sheet.notes.emplace_back("After ~: half the range of the repeats.");
    return sheet;
  }

 private:
  std::vector<std::string> header_;
  bool shows_spread_;
  Groups<std::string, std::vector<GridRow>> rows_;
};

}  // namespace

const Speed* speed_of(const Entry& entry) {
  const auto& first = entry.cells.front()->speed;
  const auto is_same = [&](const CellResults* cell) { return cell->speed == first; };
  return std::ranges::all_of(entry.cells, is_same) ? first.get() : nullptr;
}

Sheet speed_sheet(const std::vector<Speed>& speeds) {
  SpeedSheet sheet({}, /*shows_spread=*/true);
  for (const Speed& speed : speeds) sheet.add(title_of(speed), speed.cell, speed, {});
  return sheet.finish();
}

Sheet speed_sheet(const Study& study, const TableOptions& options) {
  if (!has_speeds(study)) return {};
  SpeedSheet sheet({options.metric}, !options.no_intervals);
  for (const Entry& entry : leaderboard(study, {.measure = options.metric})) {
    const Speed* speed = speed_of(entry);
    if (speed == nullptr) continue;
    GridCell quality{.text = "-"};
    if (entry.value) {
      const NumberStyle style = entry.style(options.digits);
      quality = {.text = style.number(entry.value->mean),
                 .detail = entry.incomplete ? "!" : "",
                 .sort_key = entry.value->mean};
    }
    const std::string& run = entry.place[kRun];
    sheet.add((run.empty() ? "" : run + ", ") + title_of(*speed), entry.info(), *speed, {quality});
  }
  return sheet.finish();
}

}  // namespace kvbench::results

#include "results/render/bytes_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "results/format/ordered_map.h"
#include "results/render/pivot.h"

namespace kvbench::results {
namespace {

GridCell amount_cell(const ByteAmount& amount) {
  if (!amount.bytes) return {.text = std::string(kNothing)};
  return {.text = bytes_text(*amount.bytes),
          .detail = amount.share ? share_text(*amount.share) : "",
          .sort_key = amount.bytes};
}

GridCell mean_cell(std::optional<double> mean, std::string (*text_of)(double)) {
  return {.text = mean ? text_of(*mean) : std::string(kNothing), .sort_key = mean};
}

GridRow cost_row(const Aggregate& aggregate, const Layout& layout, bool shows_count) {
  GridCell value{.text = aggregate.errors > 0 ? "error" : std::string(kNothing)};
  if (aggregate.value) {
    const NumberStyle style = aggregate.style(layout.digits);
    value = {.text = style.number(aggregate.value->mean),
             .detail = layout.intervals ? style.interval(aggregate.value->ci95) : "",
             .sort_key = aggregate.value->mean};
    if (shows_count) {
      value.detail +=
          fmt::format("{}n={}", value.detail.empty() ? "" : " ", aggregate.value->samples);
    }
    if (aggregate.incomplete) value.detail += value.detail.empty() ? "!" : " !";
  }
  const std::string& budget = aggregate.coords[kRatio];
  return {{.text = aggregate.coords[kPress]},
          {.text = budget.empty() ? std::string(kNothing) : budget},
          {.text = aggregate.is_on_frontier ? "yes" : ""},
          value,
          amount_cell(aggregate.held),
          amount_cell(aggregate.size.read),
          amount_cell(aggregate.size.summed),
          mean_cell(aggregate.mean("new_tokens"),
                    [](double count) { return fmt::format("{:.0f}", count); }),
          mean_cell(aggregate.mean(kLoops), share_text)};
}

// Older results lack some of the costs.
void drop_empty_columns(Grid& grid) {
  for (auto column = std::ssize(grid.header) - 1; std::cmp_greater(column, grid.text_columns);
       --column) {
    const auto has_value = [&](const GridRow& row) { return row[column].sort_key.has_value(); };
    if (std::ranges::any_of(grid.rows, has_value)) continue;
    grid.header.erase(grid.header.begin() + column);
    for (GridRow& row : grid.rows) row.erase(row.begin() + column);
  }
}

}  // namespace

Sheet bytes_sheet(const std::vector<Aggregate>& aggregates, const RankingOptions& ranking,
                  const Layout& layout) {
  OrderedMap<Coords, Aggregates> panels;
  for (const Aggregate& aggregate : aggregates) panels[aggregate.panel()].push_back(&aggregate);
  Sheet sheet;
  const bool shows_counts = std::ranges::any_of(aggregates, &Aggregate::has_stopped);
  for (auto [coords, panel] : panels) {
    std::ranges::stable_sort(panel, {}, [](const Aggregate* one) {
      return one->size.bytes.value_or(std::numeric_limits<double>::infinity());
    });
    Grid grid{.title = coords_name(coords) + ": " + describe_measure(panel, ranking),
              .header = {"press", layout.budget_heading, "frontier", ranking.measure, "cache",
                         "read", "summed", "tokens", "loops"},
              .text_columns = 3};
    for (const Aggregate* aggregate : panel)
      grid.rows.push_back(cost_row(*aggregate, layout, shows_counts));
    drop_empty_columns(grid);
    sheet.grids.push_back(std::move(grid));
  }
  if (sheet.grids.empty()) return sheet;
  sheet.notes = {
      fmt::format("Frontier: going by the means, no other cell is better and no larger, or smaller "
                  "and no worse. "
                  "The size is the column \"{}\", and a percentage after a size is its share of "
                  "the uncompressed cell's.",
                  size_heading(ranking.size))};
  std::set<std::string> notes;
  if (shows_counts) notes.insert(kCountNote);
  note_sizes(aggregates, SizeKind::kHeld, notes);
  if (std::ranges::any_of(aggregates,
                          [](const Aggregate& one) { return one.size.read.bytes.has_value(); })) {
    notes.insert(
        "Read: by one decoding step. Summed: the cache, summed over an answer's steps. Tokens: an "
        "answer's length.");
  }
  if (std::ranges::any_of(aggregates, &Aggregate::incomplete)) {
    notes.insert("Marked !: samples or tasks failed or are missing, so it is not on the frontier.");
  }
  sheet.notes.insert(sheet.notes.end(), notes.begin(), notes.end());
  return sheet;
}

}  // namespace kvbench::results

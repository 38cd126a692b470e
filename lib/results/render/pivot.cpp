#include "results/render/pivot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include <array>
#include <span>
#include "results/analysis/ablation.h"
#include "results/analysis/display.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

using Placed = std::vector<std::pair<Coords, const Aggregate*>>;

// Repeats each aggregate that has no name in the dimension beside each name that others have. Those
// are the references among budgets, and the presses that lack a parameter among its values.
Placed repeated_along(Dimension dimension, const Placed& placed) {
  std::map<Coords, std::set<std::string>> names;  // by panel
  for (const auto& [coords, aggregate] : placed) {
    if (!coords[dimension].empty()) names[aggregate->panel()].insert(coords[dimension]);
  }
  Placed repeated;
  for (const auto& [coords, aggregate] : placed) {
    const auto beside = coords[dimension].empty() ? names.find(aggregate->panel()) : names.end();
    if (beside == names.end()) {
      repeated.emplace_back(coords, aggregate);
      continue;
    }
    for (const std::string& name : beside->second)
      repeated.emplace_back(coords, aggregate).first[dimension] = name;
  }
  return repeated;
}

Placed place_all(const std::vector<Aggregate>& aggregates, const Layout& layout,
                 const Ablation& ablation) {
  Placed placed;
  for (const Aggregate& one : aggregates)
    placed.emplace_back(ablation.apply(one.coords, one.info()), &one);
  if (!layout.in_rows(kRatio)) placed = repeated_along(kRatio, placed);
  for (size_t index = 0; index < layout.params.size(); ++index) {
    const Dimension param = Ablation::dimension(index);
    if (!layout.in_rows(param) || !layout.in_rows(kPress)) placed = repeated_along(param, placed);
  }
  return placed;
}

// Whether it averages fewer tasks than its column has. Rows of other tasks do not count.
bool lacks_tasks(const Aggregate& aggregate, const Aggregates& column) {
  std::set<std::string> tasks;
  for (const Aggregate* other : column) {
    const auto is_same = [&](Dimension one) { return other->coords[one] == aggregate.coords[one]; };
    if (!std::ranges::all_of(std::array{kTask, kCategory, kLength, kBenchmark, kTurn}, is_same))
      continue;
    for (const Stratum& stratum : other->strata) tasks.insert(stratum.name);
  }
  return aggregate.strata.size() < tasks.size();
}

int64_t count_contexts(const Aggregates& aggregates) {
  std::set<std::pair<std::optional<int64_t>, uint64_t>> contexts;
  for (const Aggregate* aggregate : aggregates) {
    for (size_t at = 0; at < aggregate->cells.size(); ++at) {
      for (const Measurement& sample : aggregate->strata[at].samples) {
        contexts.emplace(aggregate->cells[at]->info.context_length, sample.context);
      }
    }
  }
  return std::ssize(contexts);
}

Mark mark_of(const Aggregate& aggregate) {
  if (aggregate.is_top) return Mark::kBest;
  return aggregate.leads ? Mark::kNotWorse : Mark::kNone;
}

std::string direction_of(const Aggregates& aggregates) {
  std::set<std::string> lower;
  for (const Aggregate* aggregate : aggregates) {
    if (!aggregate->higher_is_better) lower.insert(aggregate->info().metric);
  }
  if (lower.empty()) return "";
  if (std::ranges::none_of(aggregates, &Aggregate::higher_is_better)) return " (lower is better)";
  return fmt::format(" (lower is better for {})", fmt::join(lower, ", "));
}

using Ranks = std::vector<size_t>;

Ranks ranks_of(const Coords& coords, const std::vector<Dimension>& dimensions,
               const CoordOrder& order) {
  Ranks ranks(dimensions.size());
  std::ranges::transform(dimensions, ranks.begin(),
                         [&](Dimension one) { return order.rank(one, coords[one]); });
  return ranks;
}

// Headings are short, so they leave out the usual variant, and a file that is its own subtask.
std::string name_along(const Coords& coords, std::span<const Dimension> dimensions) {
  Coords chosen;
  for (const Dimension dimension : dimensions) chosen[dimension] = coords[dimension];
  if (chosen[kBenchmark] == chosen[kTask]) chosen[kBenchmark].clear();
  chosen[kBenchmark].resize(
      std::min(chosen[kBenchmark].size(), chosen[kBenchmark].rfind(" (official variant)")));
  return coords_name(chosen);
}

// Builds one grid, and collects the notes that its marks need.
class GridBuilder {
 public:
  GridBuilder(const Placed& placed, const Layout& layout, const CoordOrder& order,
              std::set<std::string>& notes)
      : layout_(layout), notes_(notes) {
    for (const auto& [coords, aggregate] : placed) {
      const Ranks column = ranks_of(coords, layout.columns, order);
      Row& row = rows_[ranks_of(coords, layout.rows, order)];
      row.coords = columns_[column].coords = &coords;
      row.by_column[column] = aggregate;
      columns_[column].aggregates.push_back(aggregate);
      all_.push_back(aggregate);
      shows_counts_ |= aggregate->has_stopped;
    }
  }

  Grid build(const Coords& common, const RankingOptions& ranking) {
    Grid grid{.title = coords_name(common) + ": " + describe_measure(all_, ranking),
              .text_columns = layout_.rows.size()};
    add_header(ranking, grid);
    for (const auto& [ranks, one] : rows_) grid.rows.push_back(row(one));
    if (sizes_in_footer()) grid.footer = footer();
    return grid;
  }

 private:
  struct Row {
    const Coords* coords = nullptr;
    std::map<Ranks, const Aggregate*> by_column;
  };
  struct Column {
    const Coords* coords = nullptr;
    Aggregates aggregates;
  };

  [[nodiscard]] bool sizes_in_footer() const { return layout_.in_columns(kRatio); }

  void add_header(const RankingOptions& ranking, Grid& grid) const {
    std::vector<std::string>& names = grid.header;
    for (const Dimension row : layout_.rows) names.push_back(layout_.name_of(row));
    if (!sizes_in_footer()) names.insert(names.end(), {"measured", size_heading(layout_.size)});
    if (layout_.columns.empty()) {
      names.insert(names.end(), {ranking.measure, "vs " + ranking.against, "p (Holm)", "n"});
      return;
    }
    const std::span<const Dimension> columns = layout_.columns;
    grid.groups.resize(names.size());
    for (const auto& [ranks, column] : columns_) {
      const std::string group = name_along(*column.coords, columns.first(layout_.group_depth));
      const std::string name = name_along(*column.coords, columns.subspan(layout_.group_depth));
      grid.groups.push_back(group == name ? "" : group);
      names.push_back(name.empty() ? ranking.measure : name);
    }
    if (std::ranges::all_of(grid.groups, &std::string::empty)) grid.groups.clear();
  }

  GridRow row(const Row& row) {
    Aggregates aggregates;
    for (const auto& [ranks, aggregate] : row.by_column) aggregates.push_back(aggregate);
    GridRow cells;
    for (const Dimension dimension : layout_.rows) {
      std::string name = (*row.coords)[dimension];
      if (dimension >= kFirstParam) name = Ablation::value_in(name);
      cells.push_back({.text = name.empty() ? std::string(kNothing) : name});
    }
    if (!sizes_in_footer()) {
      const GridRow sizes = size_cells(aggregates);
      cells.insert(cells.end(), sizes.begin(), sizes.begin() + 2);
      if (sizes[2].sort_key) cells.back().detail = sizes[2].text;
    }
    for (const auto& [rank, column] : columns_) {
      const auto found = row.by_column.find(rank);
      cells.push_back(
          found == row.by_column.end()
              ? GridCell{}
              : value_cell(*found->second, column,
                           differ_in_size(sizes_in_footer() ? column.aggregates : aggregates)));
    }
    if (layout_.columns.empty()) add_statistics(*aggregates.front(), cells);
    return cells;
  }

  GridCell value_cell(const Aggregate& aggregate, const Column& column, bool sizes_differ) {
    if (!aggregate.value) return {.text = aggregate.errors > 0 ? "error" : std::string(kNothing)};
    const NumberStyle style = aggregate.style(layout_.digits);
    std::vector<std::string> details;
    const auto add = [&](std::string detail, const char* note) {
      details.push_back(std::move(detail));
      notes_.insert(note);
    };
    if (layout_.intervals && aggregate.value->ci95) {
      add(style.interval(aggregate.value->ci95), "In brackets: 95% interval.");
    }
    if (shows_counts_ && !layout_.columns.empty()) {
      add(fmt::format("n={}", aggregate.value->samples), kCountNote);
    }
    if (sizes_in_footer() && strays_from_its_ratio(aggregate)) {
      add('@' + ratio_text(aggregate.measured_ratio.value_or(0)), "After @: the measured ratio.");
    }
    if (aggregate.size.share &&
        (sizes_differ || (sizes_in_footer() && (*column.coords)[kRatio] == kOwnRatio))) {
      add(share_text(*aggregate.size.share),
          "With %: the share of the uncompressed cache's bytes.");
    }
    if (aggregate.size.is_reader) {
      const std::optional<double> read = aggregate.size.read.share;
      add(read && layout_.size != SizeKind::kRead ? "reads " + share_text(*read) : "reader",
          "A reader evicts nothing. Its budget limits what a step reads, and frees no memory.");
    }
    if (aggregate.is_top && aggregate.info().has_byte_budget() && layout_.size == SizeKind::kHeld) {
      notes_.insert("Under a byte budget, all caches that fit it count as of the same size.");
    }
    if (aggregate.size.is_over_budget) {
      add("over budget",
          "Over budget: it kept more than its budget, so it is not ranked against the others.");
    }
    if (aggregate.size.repeats_baseline) {
      add("as none",
          "As none: it repeats every answer of the baseline, so it is not ranked against the "
          "others.");
    }
    if (aggregate.incomplete || lacks_tasks(aggregate, column.aggregates)) {
      add("!", "Marked !: samples or tasks failed or are missing, and are not in the figure.");
    }
    return {.text = style.number(aggregate.value->mean),
            .detail = fmt::format("{}", fmt::join(details, " ")),
            .mark = mark_of(aggregate),
            .sort_key = aggregate.value->mean};
  }

  void add_statistics(const Aggregate& aggregate, GridRow& cells) const {
    const NumberStyle style = aggregate.style(layout_.digits);
    if (const std::optional<Difference>& delta = aggregate.delta) {
      cells.push_back({.text = style.difference(delta->mean),
                       .detail = layout_.intervals ? style.interval(delta->ci95) : "",
                       .sort_key = delta->mean});
      if (shows_counts_) {
        cells.back().detail += fmt::format("{}n={}", layout_.intervals ? " " : "", delta->samples);
        notes_.insert(kCountNote);
      }
      cells.push_back({.text = p_value_text(delta->p_value), .sort_key = delta->p_value});
    } else {
      cells.resize(cells.size() + 2);
    }
    const int64_t samples = aggregate.value ? aggregate.value->samples : 0;
    cells.push_back({.text = std::to_string(samples), .sort_key = samples});
  }

  [[nodiscard]] std::vector<GridRow> footer() const {
    Aggregates baselines = all_;
    std::erase_if(baselines, [](const Aggregate* aggregate) {
      return aggregate->info().press != kBaselinePress || !aggregate->size.bytes;
    });
    std::vector<GridRow> rows(3, GridRow(layout_.rows.size()));
    rows[0][0].text = "measured ratio";
    rows[1][0].text = size_heading(layout_.size) +
                      (baselines.empty() ? "" : ", of " + size_cells(baselines)[1].text);
    rows[2][0].text = "share of the bytes";
    for (const auto& [rank, column] : columns_) {
      const GridRow sizes = size_cells(column.aggregates);
      for (size_t at = 0; at < rows.size(); ++at) rows[at].push_back(sizes[at]);
    }
    std::erase_if(rows, [](const GridRow& row) {
      return std::ranges::none_of(row,
                                  [](const GridCell& cell) { return cell.sort_key.has_value(); });
    });
    return rows;
  }

  const Layout& layout_;
  std::set<std::string>& notes_;
  std::map<Ranks, Row> rows_;
  std::map<Ranks, Column> columns_;
  Aggregates all_;
  bool shows_counts_ = false;
};

}  // namespace

std::string measure_name(const std::vector<const Aggregate*>& aggregates,
                         const std::string& measure) {
  std::set<std::string> metrics;
  for (const Aggregate* aggregate : aggregates) {
    for (const CellResults* cell : aggregate->cells) metrics.insert(cell->info.metric);
  }
  if (measure == kLoops) return "loops (%)";
  const bool is_named = measure == kScore && metrics.size() == 1 && !metrics.begin()->empty();
  return is_named ? *metrics.begin() : measure;
}

std::string describe_measure(const Aggregates& aggregates, const RankingOptions& ranking) {
  std::set<std::string> tasks;
  std::set<int64_t> counts;
  for (const Aggregate* aggregate : aggregates) {
    for (const CellResults* cell : aggregate->cells) tasks.insert(cell->info.subtask);
    for (const Stratum& stratum : aggregate->strata) counts.insert(stratum.sample_count());
  }
  const std::string most = counted(*counts.rbegin(), "sample");
  const std::string samples =
      counts.size() == 1 ? most : fmt::format("{} to {}", *counts.begin(), most);
  const std::string measure = measure_name(aggregates, ranking.measure) + direction_of(aggregates);
  const std::string of_contexts = counted(count_contexts(aggregates), "context");
  if (tasks.size() > 1) {
    return fmt::format("{} on {} tasks, {} each, {} in all", measure, tasks.size(), samples,
                       of_contexts);
  }
  return fmt::format("{} on {}, {}, {}", measure, *tasks.begin(), samples, of_contexts);
}

Sheet pivot(const Study& study, const std::vector<Aggregate>& aggregates,
            const RankingOptions& ranking, const Layout& layout) {
  std::vector<Dimension> shown = layout.rows;
  shown.insert(shown.end(), layout.columns.begin(), layout.columns.end());
  if (std::ranges::count(shown, kTask) > 0) shown.push_back(kCategory);
  const Ablation ablation(study, layout.params);
  OrderedMap<Coords, Placed> blocks;
  for (const auto& placed : place_all(aggregates, layout, ablation)) {
    blocks[without(placed.first, shown)].push_back(placed);
  }
  CoordOrder order(study.cells);
  ablation.extend(order);
  Sheet sheet;
  std::set<std::string> notes;
  for (const auto& [common, placed] : blocks) {
    sheet.grids.push_back(GridBuilder(placed, layout, order, notes).build(common, ranking));
  }
  note_sizes(aggregates, ranking.size, notes);
  sheet.notes.insert(sheet.notes.end(), notes.begin(), notes.end());
  return sheet;
}

}  // namespace kvbench::results

#include "results/render/pivot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "results/analysis/display.h"
#include "results/format/groups.h"

namespace kvbench::results {
namespace {

constexpr double kNotableRatioGap = 0.02;
constexpr std::string_view kNothing = "-";

using Entries = std::vector<const Entry*>;
using Placed = std::vector<std::pair<Place, const Entry*>>;

// Unless budgets are rows, a reference has to be shown beside each of them.
Placed with_repeated_references(const std::vector<Entry>& entries, const Layout& layout) {
  std::map<Place, std::set<std::string>> budgets;
  if (std::ranges::count(layout.rows, kRatio) == 0) {
    for (const Entry& entry : entries) {
      if (!entry.info().is_reference()) budgets[entry.panel()].insert(entry.place[kRatio]);
    }
  }
  Placed placed;
  for (const Entry& entry : entries) {
    const auto beside = budgets.find(entry.panel());
    if (!entry.info().is_reference() || beside == budgets.end()) {
      placed.emplace_back(entry.place, &entry);
      continue;
    }
    for (const std::string& budget : beside->second) {
      placed.emplace_back(entry.place, &entry).first[kRatio] = budget;
    }
  }
  return placed;
}

std::string ratio_text(double ratio) { return fmt::format("{:.2f}", ratio); }

// The references count only where nothing else does.
Entries compressed_among(Entries entries) {
  const auto is_reference = [](const Entry* entry) { return entry->info().is_reference(); };
  if (!std::ranges::all_of(entries, is_reference)) std::erase_if(entries, is_reference);
  return entries;
}

// One value, or the range of those of the compressed entries.
GridCell range_cell(const Entries& entries, std::optional<double> (*value_of)(const Entry&),
                    std::string (*text_of)(double)) {
  std::vector<double> values;
  for (const Entry* entry : compressed_among(entries)) {
    if (const std::optional<double> value = value_of(*entry)) values.push_back(*value);
  }
  if (values.empty()) return {.text = std::string(kNothing)};
  const auto [low, high] = std::ranges::minmax(values);
  const std::string to = text_of(high);
  std::string from = text_of(low);
  if (from == to) return {.text = to, .sort_key = low};
  const size_t unit = from.find_first_of(" %");
  if (unit != std::string::npos && to.ends_with(from.substr(unit))) from.resize(unit);
  return {.text = from + '-' + to, .sort_key = low};
}

// The measured ratio, the bytes and their share.
GridRow size_cells(const Entries& entries) {
  return {range_cell(
              entries, [](const Entry& one) { return one.measured_ratio; }, ratio_text),
          range_cell(
              entries, [](const Entry& one) { return one.size.bytes; }, bytes_text),
          range_cell(entries, [](const Entry& one) { return one.size.share; }, share_text)};
}

// Whether one figure for the size of all the entries would mislead.
bool differ_in_size(const Entries& entries) {
  const auto [small, large] =
      std::ranges::minmax(compressed_among(entries), {}, &Entry::relative_size);
  return !have_like_sizes(*small, *large);
}

bool strays_from_its_ratio(const Entry& entry) {
  if (!entry.measured_ratio || entry.info().is_reference()) return false;
  if (const std::optional<double> asked = entry.info().compression_ratio) {
    return std::abs(*asked - *entry.measured_ratio) > kNotableRatioGap;
  }
  // A ratio of 0 says nothing of a press that only shrinks its entries.
  return !entry.info().token_budget && (*entry.measured_ratio != 0 || !entry.size.share);
}

// Whether it averages fewer tasks than its column has. Rows of other tasks do not count.
bool lacks_tasks(const Entry& entry, const Entries& column) {
  std::set<std::string> tasks;
  for (const Entry* other : column) {
    if (other->place[kTask] != entry.place[kTask]) continue;
    if (other->place[kCategory] != entry.place[kCategory]) continue;
    for (const Stratum& stratum : other->strata) tasks.insert(stratum.name);
  }
  return entry.strata.size() < tasks.size();
}

int64_t count_contexts(const Entries& entries) {
  std::set<std::pair<std::optional<int64_t>, uint64_t>> contexts;
  for (const Entry* entry : entries) {
    for (size_t at = 0; at < entry->cells.size(); ++at) {
      for (const Measurement& sample : entry->strata[at].samples) {
        contexts.emplace(entry->cells[at]->info.context_length, sample.context);
      }
    }
  }
  return std::ssize(contexts);
}

Mark mark_of(const Entry& entry) {
  if (entry.is_top) return Mark::kBest;
  return entry.leads ? Mark::kNotWorse : Mark::kNone;
}

// Says when the sizes were taken, unless all are those of the compressed context.
void note_final_sizes(const std::vector<Entry>& entries, std::set<std::string>& notes) {
  const auto is_final = [](const Entry& entry) { return entry.size.is_final; };
  if (std::ranges::none_of(entries, is_final)) return;
  notes.insert(std::ranges::all_of(entries, is_final)
                   ? "Caches are measured when the answer ends."
                   : "Caches are measured when the answer ends if the press evicts while decoding, "
                     "or if long answers are compared with those of such a press.");
}

std::string describe(const Entries& entries, const Contest& contest) {
  std::set<std::string> tasks;
  std::set<size_t> counts;
  for (const Entry* entry : entries) {
    for (const CellResults* cell : entry->cells) tasks.insert(cell->info.subtask);
    for (const Stratum& stratum : entry->strata) counts.insert(stratum.samples.size());
  }
  const std::string most = counted(static_cast<int64_t>(*counts.rbegin()), "sample");
  const std::string samples =
      counts.size() == 1 ? most : fmt::format("{} to {}", *counts.begin(), most);
  const std::string measure = measure_name(entries, contest.measure) +
                              (entries.front()->higher_is_better ? "" : " (lower is better)");
  const std::string of_contexts = counted(count_contexts(entries), "context");
  if (tasks.size() > 1) {
    return fmt::format("{} on {} tasks, {} each, {} in all", measure, tasks.size(), samples,
                       of_contexts);
  }
  return fmt::format("{} on {}, {}, {}", measure, *tasks.begin(), samples, of_contexts);
}

// Builds one grid, and collects the notes that its marks need.
class GridBuilder {
 public:
  GridBuilder(const Placed& placed, const Layout& layout, const PlaceOrder& order,
              std::set<std::string>& notes)
      : layout_(layout), notes_(notes) {
    for (const auto& [place, entry] : placed) {
      std::vector<size_t> ranks;
      ranks.reserve(layout.rows.size());
      for (const Dimension row : layout.rows) ranks.push_back(order.rank(row, place[row]));
      const std::string name = layout.columns ? place[*layout.columns] : "";
      const size_t rank = layout.columns ? order.rank(*layout.columns, name) : 0;
      rows_[ranks][rank] = entry;
      columns_[rank].name = name;
      columns_[rank].entries.push_back(entry);
      all_.push_back(entry);
    }
  }

  Grid build(const Place& common, const Contest& contest) {
    Grid grid{.title = place_name(common) + ": " + describe(all_, contest),
              .header = header(contest),
              .text_columns = layout_.rows.size()};
    for (const auto& [ranks, entries] : rows_) grid.rows.push_back(row(entries));
    if (sizes_in_footer()) grid.footer = footer();
    return grid;
  }

 private:
  struct Column {
    std::string name;
    Entries entries;
  };

  [[nodiscard]] bool sizes_in_footer() const { return layout_.columns == kRatio; }

  [[nodiscard]] std::vector<std::string> header(const Contest& contest) const {
    std::vector<std::string> names;
    names.reserve(layout_.rows.size());
    for (const Dimension row : layout_.rows) names.emplace_back(kDimensionNames.at(row));
    if (!sizes_in_footer()) names.insert(names.end(), {"measured", "cache"});
    if (!layout_.columns) {
      names.insert(names.end(), {contest.measure, "vs " + contest.against, "p (Holm)", "n"});
      return names;
    }
    for (const auto& [rank, column] : columns_) {
      const std::string name = sizes_in_footer() ? spelled_budget(column.name) : column.name;
      names.push_back(name.empty() ? contest.measure : name);
    }
    return names;
  }

  GridRow row(const std::map<size_t, const Entry*>& by_column) {
    Entries entries;
    for (const auto& [rank, entry] : by_column) entries.push_back(entry);
    GridRow cells;
    for (const Dimension dimension : layout_.rows) {
      const std::string& name = entries.front()->place[dimension];
      cells.push_back({.text = name.empty() ? std::string(kNothing) : name});
    }
    if (!sizes_in_footer()) {
      const GridRow sizes = size_cells(entries);
      cells.insert(cells.end(), sizes.begin(), sizes.begin() + 2);
      if (sizes[2].sort_key) cells.back().detail = sizes[2].text;
    }
    for (const auto& [rank, column] : columns_) {
      const auto found = by_column.find(rank);
      cells.push_back(
          found == by_column.end()
              ? GridCell{}
              : value_cell(*found->second, column,
                           differ_in_size(sizes_in_footer() ? column.entries : entries)));
    }
    if (!layout_.columns) add_statistics(*entries.front(), cells);
    return cells;
  }

  GridCell value_cell(const Entry& entry, const Column& column, bool sizes_differ) {
    if (!entry.value) return {.text = entry.errors > 0 ? "error" : std::string(kNothing)};
    const NumberStyle style = entry.style(layout_.digits);
    std::vector<std::string> details;
    const auto add = [&](std::string detail, const char* note) {
      details.push_back(std::move(detail));
      notes_.insert(note);
    };
    if (layout_.intervals && entry.value->ci95) {
      add(style.interval(entry.value->ci95), "In brackets: 95% interval.");
    }
    if (sizes_in_footer() && strays_from_its_ratio(entry)) {
      add('@' + ratio_text(entry.measured_ratio.value_or(0)), "After @: the measured ratio.");
    }
    if (entry.size.share && (sizes_differ || (sizes_in_footer() && column.name == kOwnRatio))) {
      add(share_text(*entry.size.share), "With %: the share of the uncompressed cache's bytes.");
    }
    if (entry.size.is_over_budget) {
      add("over budget", "Over budget: it kept more than it may, and is in no verdict.");
    }
    if (entry.size.repeats_baseline) {
      add("as none", "As none: it repeats every answer of the baseline, and is in no verdict.");
    }
    if (entry.incomplete || lacks_tasks(entry, column.entries)) {
      add("!", "Marked !: samples or tasks failed or are missing, and are not in the figure.");
    }
    return {.text = style.number(entry.value->mean),
            .detail = fmt::format("{}", fmt::join(details, " ")),
            .mark = mark_of(entry),
            .sort_key = entry.value->mean};
  }

  void add_statistics(const Entry& entry, GridRow& cells) const {
    const NumberStyle style = entry.style(layout_.digits);
    if (const std::optional<Difference>& delta = entry.delta) {
      cells.push_back({.text = style.difference(delta->mean),
                       .detail = layout_.intervals ? style.interval(delta->ci95) : "",
                       .sort_key = delta->mean});
      cells.push_back({.text = p_value_text(delta->p_value), .sort_key = delta->p_value});
    } else {
      cells.resize(cells.size() + 2);
    }
    const int64_t samples = entry.value ? entry.value->samples : 0;
    cells.push_back({.text = std::to_string(samples), .sort_key = samples});
  }

  [[nodiscard]] std::vector<GridRow> footer() const {
    Entries baselines = all_;
    std::erase_if(baselines, [](const Entry* entry) {
      return entry->info().press != kBaselinePress || !entry->size.bytes;
    });
    std::vector<GridRow> rows(3, GridRow(layout_.rows.size()));
    rows[0][0].text = "measured ratio";
    rows[1][0].text = baselines.empty() ? "cache" : "cache, of " + size_cells(baselines)[1].text;
    rows[2][0].text = "share of the bytes";
    for (const auto& [rank, column] : columns_) {
      const GridRow sizes = size_cells(column.entries);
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
  std::map<std::vector<size_t>, std::map<size_t, const Entry*>> rows_;  // by ranks
  std::map<size_t, Column> columns_;                                    // by rank
  Entries all_;
};

}  // namespace

std::string measure_name(const std::vector<const Entry*>& entries, const std::string& measure) {
  std::set<std::string> metrics;
  for (const Entry* entry : entries) {
    for (const CellResults* cell : entry->cells) metrics.insert(cell->info.metric);
  }
  const bool is_named = measure == kScore && metrics.size() == 1 && !metrics.begin()->empty();
  return is_named ? *metrics.begin() : measure;
}

Sheet pivot(const Study& study, const std::vector<Entry>& entries, const Contest& contest,
            const Layout& layout) {
  std::vector<Dimension> shown = layout.rows;
  if (layout.columns) shown.push_back(*layout.columns);
  if (std::ranges::count(shown, kTask) > 0) shown.push_back(kCategory);
  Groups<Place, Placed> blocks;
  for (const auto& placed : with_repeated_references(entries, layout)) {
    blocks[without(placed.first, shown)].push_back(placed);
  }
  const PlaceOrder order(study.cells);
  Sheet sheet;
  std::set<std::string> notes;
  for (const auto& [common, placed] : blocks) {
    sheet.grids.push_back(GridBuilder(placed, layout, order, notes).build(common, contest));
  }
  note_final_sizes(entries, notes);
  if (!study.complete) sheet.notes.emplace_back("Unfinished run: these figures may still change.");
  sheet.notes.insert(sheet.notes.end(), notes.begin(), notes.end());
  return sheet;
}

}  // namespace kvbench::results

#include "results/analysis/leaderboard.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "results/analysis/display.h"
#include "results/format/groups.h"

namespace kvbench::results {
namespace {

using Entries = std::vector<Entry*>;

using Sizes = std::map<const CellResults*, CacheSize>;

// The mean of what `value_of` gives for each cell, weighted as the entry's value is.
std::optional<double> shared_mean(const Entry& entry, const auto& value_of) {
  double sum = 0;
  double shares = 0;
  for (size_t at = 0; at < entry.cells.size(); ++at) {
    const std::optional<double> mean = value_of(entry.cells[at]);
    if (!mean) continue;
    sum += entry.strata[at].share * *mean;
    shares += entry.strata[at].share;
  }
  return shares > 0 ? std::optional(sum / shares) : std::nullopt;
}

CacheSize size_of(const Entry& entry, const Sizes& sizes) {
  CacheSize size{.bytes = shared_mean(entry, [&](auto* cell) { return sizes.at(cell).bytes; }),
                 .share = shared_mean(entry, [&](auto* cell) { return sizes.at(cell).share; })};
  for (const CellResults* cell : entry.cells) {
    size.is_final |= sizes.at(cell).is_final;
    size.is_over_budget |= sizes.at(cell).is_over_budget;
    size.repeats_baseline |= sizes.at(cell).repeats_baseline;
  }
  return size;
}

// Student's interval knows nothing of the bound of a size, a count or a divergence.
void cut_interval_at_zero(Entry& entry) {
  const auto has_negative = [](const Stratum& stratum) {
    return std::ranges::any_of(stratum.samples, [](const auto& one) { return one.value < 0; });
  };
  if (!entry.value || !entry.value->ci95 || std::ranges::any_of(entry.strata, has_negative)) return;
  entry.value->ci95->low = std::max(0.0, entry.value->ci95->low);
}

Entry make_entry(const Place& place, const std::vector<const CellResults*>& cells,
                 const Contest& contest, const Sizes& sizes) {
  Entry entry{.place = place, .cells = cells};
  entry.scale = scale_of(entry.info(), contest.measure);
  entry.higher_is_better = higher_is_better(entry.info(), contest.measure);
  entry.is_in_bytes = contest.measure.ends_with("_bytes");
  std::map<std::string, double> siblings;
  for (const CellResults* cell : cells) ++siblings[place_of(*cell)[contest.balanced]];
  for (const CellResults* cell : cells) {
    entry.strata.push_back(stratum_of(*cell, contest.measure));
    entry.strata.back().share = 1 / siblings[place_of(*cell)[contest.balanced]];
    entry.errors += cell->errors;
    entry.incomplete |= cell->errors > 0 || cell->lacks_lines();
  }
  entry.value = estimate(entry.strata, entry.scale);
  cut_interval_at_zero(entry);
  entry.measured_ratio =
      shared_mean(entry, [](auto* cell) { return mean_of(*cell, "measured_ratio"); });
  entry.cache_bytes = shared_mean(entry, [](auto* cell) { return mean_of(*cell, "cache_bytes"); });
  entry.size = size_of(entry, sizes);
  // Other tools' results have no bytes.
  if (entry.cache_bytes == 0) entry.cache_bytes.reset();
  return entry;
}

void mark_missing_tasks(const Entries& panel) {
  std::set<std::string> tasks;
  for (const Entry* entry : panel) {
    for (const Stratum& stratum : entry->strata) tasks.insert(stratum.name);
  }
  for (Entry* entry : panel) entry->incomplete |= entry->strata.size() < tasks.size();
}

// The chosen press at the entry's budget, or at its only one if it takes none.
const Entry* reference_for(const Entry& entry, const Entries& candidates) {
  const auto found = std::ranges::find_if(candidates, [&](const Entry* candidate) {
    const std::string& budget = candidate->place[kRatio];
    return budget == entry.place[kRatio] || budget.empty() || budget == kOwnRatio;
  });
  return found == candidates.end() || *found == &entry ? nullptr : *found;
}

void add_deltas(const Entries& panel, const std::string& against) {
  Entries candidates = panel;
  std::erase_if(candidates, [&](const Entry* entry) {
    return entry->info().label != against && entry->info().press != against;
  });
  std::vector<Difference*> family;
  for (Entry* entry : panel) {
    const Entry* reference = reference_for(*entry, candidates);
    if (reference == nullptr) continue;
    entry->delta = paired_difference(entry->strata, reference->strata, entry->scale);
    if (entry->delta) family.push_back(&*entry->delta);
  }
  adjust_p_values(family);
}

double merit_of(const Entry* entry) {
  const double mean = entry->value.value_or(Estimate{}).mean;
  return entry->higher_is_better ? mean : -mean;
}

// The best, and then the best of those with more samples, and so on: a lucky leader on a few
// samples is significantly better than nothing.
Entries champions_of(Entries contest) {
  std::ranges::stable_sort(contest, std::greater(), merit_of);
  Entries champions;
  for (Entry* entry : contest) {
    if (champions.empty() || entry->value->samples > champions.back()->value->samples) {
      champions.push_back(entry);
    }
  }
  return champions;
}

void mark_leaders(const Entries& contest) {
  if (contest.size() < 2) return;
  const Entries champions = champions_of(contest);
  champions.front()->leads = true;
  Entries rivals;
  std::vector<double> p_values;
  for (Entry* entry : contest) {
    for (const Entry* champion : champions) {
      if (champion == entry || merit_of(champion) < merit_of(entry)) break;
      if (const auto gap = paired_difference(entry->strata, champion->strata, entry->scale)) {
        rivals.push_back(entry);
        p_values.push_back(gap->p_value);
        entry->leads = true;
      }
    }
  }
  p_values = holm_adjusted(p_values);
  for (size_t at = 0; at < rivals.size(); ++at) rivals[at]->leads &= p_values[at] >= kSignificance;
  // Equal means may differ by the order of their sums.
  const double best = merit_of(champions.front());
  for (Entry* entry : contest) {
    entry->is_top = best - merit_of(entry) <= 1e-12 * std::abs(best);
    entry->leads |= entry->is_top;
  }
}

// Splits the entries at their widest gaps in size, until those of each part are alike.
void mark_leaders_by_size(Entries contest) {
  std::ranges::stable_sort(contest, {}, &Entry::relative_size);
  for (std::vector<Entries> parts{contest}; !parts.empty();) {
    const Entries part = std::move(parts.back());
    parts.pop_back();
    if (part.size() < 2 || have_like_sizes(*part.front(), *part.back())) {
      mark_leaders(part);
      continue;
    }
    const auto gap_before = [](auto at) {
      return at[0]->relative_size() / at[-1]->relative_size();
    };
    auto cut = part.begin() + 1;
    for (auto at = cut; at != part.end(); ++at) {
      if (gap_before(at) > gap_before(cut)) cut = at;
    }
    parts.emplace_back(part.begin(), cut);
    parts.emplace_back(cut, part.end());
  }
}

// A press that sets its own ratio, or that missed samples, has no fair rival.
bool can_compete(const Entry& entry) {
  return entry.value && !entry.incomplete && !entry.info().is_reference() &&
         entry.place[kRatio] != kOwnRatio && entry.stands_for_budget();
}

}  // namespace

bool have_like_sizes(const Entry& one, const Entry& other) {
  const auto [small, large] = std::minmax({one.relative_size(), other.relative_size()});
  return large <= kLikeSize * small;
}

std::vector<Entry> leaderboard(const Study& study, const Contest& contest) {
  Groups<Place, std::vector<const CellResults*>> cells_at;
  for (const CellResults& cell : study.cells) {
    cells_at[without(place_of(cell), contest.averaged)].push_back(&cell);
  }
  std::vector<Entry> entries;
  const Sizes sizes = cache_sizes(study.cells);
  for (const auto& [place, cells] : cells_at) {
    entries.push_back(make_entry(place, cells, contest, sizes));
  }

  std::map<Place, Entries> panels;
  for (Entry& entry : entries) panels[entry.panel()].push_back(&entry);
  for (const auto& [place, panel] : panels) {
    mark_missing_tasks(panel);
    add_deltas(panel, contest.against);
    std::map<std::string, Entries> contests;
    for (Entry* entry : panel) {
      if (can_compete(*entry)) contests[entry->place[kRatio]].push_back(entry);
    }
    for (const auto& [budget, contest] : contests) mark_leaders_by_size(contest);
  }
  return entries;
}

void adjust_p_values(const std::vector<Difference*>& family) {
  std::vector<double> p_values;
  p_values.reserve(family.size());
  for (const Difference* test : family) p_values.push_back(test->p_value);
  p_values = holm_adjusted(p_values);
  for (size_t at = 0; at < family.size(); ++at) family[at]->p_value = p_values[at];
}

}  // namespace kvbench::results

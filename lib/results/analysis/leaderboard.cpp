#include "results/analysis/leaderboard.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <deque>
#include "results/analysis/display.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

using AggregateList = std::vector<Aggregate*>;

using Sizes = std::map<const CellResults*, CacheSize>;

// Averages `value_of` over the aggregate's sample sets, with the weights that its value has.
std::optional<double> shared_mean(const Aggregate& aggregate, const auto& value_of) {
  double sum = 0;
  double shares = 0;
  for (size_t at = 0; at < aggregate.cells.size(); ++at) {
    const std::optional<double> mean = value_of(aggregate.cells[at]);
    if (!mean) continue;
    sum += aggregate.strata[at].share * *mean;
    shares += aggregate.strata[at].share;
  }
  return shares > 0 ? std::optional(sum / shares) : std::nullopt;
}

CacheSize size_of(const Aggregate& aggregate, const Sizes& sizes) {
  CacheSize size{.bytes = shared_mean(aggregate, [&](auto* cell) { return sizes.at(cell).bytes; }),
                 .share = shared_mean(aggregate, [&](auto* cell) { return sizes.at(cell).share; })};
  for (ByteAmount CacheSize::* const amount : {&CacheSize::read, &CacheSize::summed}) {
    size.*amount = {
        .bytes = shared_mean(aggregate, [&](auto* cell) { return (sizes.at(cell).*amount).bytes; }),
        .share =
            shared_mean(aggregate, [&](auto* cell) { return (sizes.at(cell).*amount).share; })};
  }
  for (const CellResults* cell : aggregate.cells) {
    size.is_reader |= sizes.at(cell).is_reader;
    size.shrinks_to_budget |= sizes.at(cell).shrinks_to_budget;
    size.is_final |= sizes.at(cell).is_final;
    size.is_over_budget |= sizes.at(cell).is_over_budget;
    size.repeats_baseline |= sizes.at(cell).repeats_baseline;
  }
  return size;
}

// Student's interval can reach below 0, which a size, a count or a divergence cannot.
void cut_interval_at_zero(Aggregate& aggregate) {
  const auto has_negative = [](const Stratum& stratum) {
    return std::ranges::any_of(stratum.samples, [](const auto& one) { return one.value < 0; });
  };
  if (!aggregate.value || !aggregate.value->ci95 ||
      std::ranges::any_of(aggregate.strata, has_negative))
    return;
  aggregate.value->ci95->low = std::max(0.0, aggregate.value->ci95->low);
}

Aggregate make_aggregate(const Coords& coords, const std::vector<const CellResults*>& cells,
                         const RankingOptions& ranking, const Sizes& sizes) {
  Aggregate aggregate{.coords = coords, .cells = cells};
  aggregate.scale = scale_of(aggregate.info(), ranking.measure);
  aggregate.higher_is_better = higher_is_better(aggregate.info(), ranking.measure);
  aggregate.is_in_bytes = ranking.measure.ends_with("_bytes");
  std::map<std::string, double> siblings;
  for (const CellResults* cell : cells) ++siblings[coords_of(*cell)[ranking.balanced]];
  for (const CellResults* cell : cells) {
    aggregate.strata.push_back(stratum_of(*cell, ranking.measure));
    aggregate.strata.back().share = 1 / siblings[coords_of(*cell)[ranking.balanced]];
    aggregate.errors += cell->errors;
    aggregate.incomplete |= cell->errors > 0 || cell->lacks_records();
    aggregate.has_stopped |= cell->stopped_after > 0;
  }
  aggregate.value = estimate(aggregate.strata, aggregate.scale);
  cut_interval_at_zero(aggregate);
  aggregate.measured_ratio = aggregate.mean("measured_ratio");
  aggregate.cache_bytes = aggregate.mean("cache_bytes");
  CacheSize& size = aggregate.size = size_of(aggregate, sizes);
  aggregate.held = {.bytes = size.bytes, .share = size.share};
  if (ranking.size != SizeKind::kHeld) {
    const ByteAmount amount = ranking.size == SizeKind::kRead ? size.read : size.summed;
    size.bytes = amount.bytes;
    size.share = amount.share;
  }
  // Other tools' results have no bytes.
  if (aggregate.cache_bytes == 0) aggregate.cache_bytes.reset();
  return aggregate;
}

void mark_missing_tasks(const AggregateList& panel) {
  std::set<std::string> tasks;
  for (const Aggregate* aggregate : panel) {
    for (const Stratum& stratum : aggregate->strata) tasks.insert(stratum.name);
  }
  for (Aggregate* aggregate : panel)
    aggregate->incomplete |= aggregate->strata.size() < tasks.size();
}

// Finds the candidate that has the aggregate's budget, or that takes no budget.
const Aggregate* reference_for(const Aggregate& aggregate, const AggregateList& candidates) {
  const auto found = std::ranges::find_if(candidates, [&](const Aggregate* candidate) {
    const std::string& budget = candidate->coords[kRatio];
    return budget == aggregate.coords[kRatio] || budget.empty() || budget == kOwnRatio;
  });
  return found == candidates.end() || *found == &aggregate ? nullptr : *found;
}

void add_deltas(const AggregateList& panel, const std::string& against) {
  AggregateList candidates = panel;
  std::erase_if(candidates, [&](const Aggregate* aggregate) {
    return aggregate->info().label != against && aggregate->info().press != against;
  });
  std::vector<double*> family;
  for (Aggregate* aggregate : panel) {
    const Aggregate* reference = reference_for(*aggregate, candidates);
    if (reference == nullptr) continue;
    aggregate->delta = paired_difference(aggregate->strata, reference->strata, aggregate->scale);
    if (aggregate->delta) family.push_back(&aggregate->delta->p_value);
  }
  holm_adjust(family);
}

double merit_of(const Aggregate* aggregate) {
  const double mean = aggregate->value.value_or(Estimate{}).mean;
  return aggregate->higher_is_better ? mean : -mean;
}

// Lists the best aggregate, then the best of those with more samples, and so on. A leader with few
// samples is significantly better than no one, so rivals are tested against the others too.
AggregateList champions_of(AggregateList rivals) {
  std::ranges::stable_sort(rivals, std::greater(), merit_of);
  AggregateList champions;
  for (Aggregate* aggregate : rivals) {
    if (champions.empty() || aggregate->value->samples > champions.back()->value->samples) {
      champions.push_back(aggregate);
    }
  }
  return champions;
}

void mark_leaders(const AggregateList& rivals) {
  if (rivals.size() < 2) return;
  const AggregateList champions = champions_of(rivals);
  champions.front()->leads = true;
  std::deque<std::pair<Aggregate*, double>> tests;
  std::vector<double*> p_values;
  for (Aggregate* aggregate : rivals) {
    for (const Aggregate* champion : champions) {
      if (champion == aggregate || merit_of(champion) < merit_of(aggregate)) break;
      if (const auto gap =
              paired_difference(aggregate->strata, champion->strata, aggregate->scale)) {
        // On the samples that both have, the one with the lower mean may be ahead.
        const bool is_ahead = aggregate->higher_is_better ? gap->mean > 0 : gap->mean < 0;
        p_values.push_back(&tests.emplace_back(aggregate, is_ahead ? 1 : gap->p_value).second);
        aggregate->leads = true;
      }
    }
  }
  holm_adjust(p_values);
  for (const auto& [aggregate, p_value] : tests) aggregate->leads &= p_value >= kSignificance;
  // Equal means may differ by the order of their sums.
  const double best = merit_of(champions.front());
  for (Aggregate* aggregate : rivals) {
    aggregate->is_top = best - merit_of(aggregate) <= 1e-12 * std::abs(best);
    aggregate->leads |= aggregate->is_top;
  }
}

// Splits the rivals at their widest gaps in size, until the sizes within each part are alike.
void mark_leaders_by_size(AggregateList rivals) {
  std::ranges::stable_sort(rivals, {}, &Aggregate::relative_size);
  for (std::vector<AggregateList> parts{rivals}; !parts.empty();) {
    const AggregateList part = std::move(parts.back());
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
bool can_compete(const Aggregate& aggregate) {
  return aggregate.value && !aggregate.incomplete && !aggregate.info().is_reference() &&
         aggregate.coords[kRatio] != kOwnRatio && aggregate.stands_for_budget();
}

void mark_frontier(AggregateList panel) {
  std::erase_if(panel, [](const Aggregate* one) {
    return !one->value || !one->size.bytes || one->incomplete ||
           one->info().press == kNoContextPress;
  });
  for (Aggregate* aggregate : panel) {
    const double bytes = *aggregate->size.bytes;
    // Equal means may differ by the order of their sums.
    const double rounding = 1e-12 * std::abs(merit_of(aggregate));
    aggregate->is_on_frontier = std::ranges::none_of(panel, [&](const Aggregate* other) {
      const double gain = merit_of(other) - merit_of(aggregate);
      return gain > rounding ? *other->size.bytes <= kEqualSize * bytes
                             : gain >= -rounding && kEqualSize * *other->size.bytes < bytes;
    });
  }
}

}  // namespace

std::optional<double> Aggregate::mean(std::string_view column) const {
  return shared_mean(*this, [&](auto* cell) { return mean_of(*cell, column); });
}

bool have_like_sizes(const Aggregate& one, const Aggregate& other) {
  const auto [small, large] = std::minmax({one.relative_size(), other.relative_size()});
  return large <= kLikeSize * small;
}

std::vector<Aggregate> leaderboard(const Study& study, const RankingOptions& ranking) {
  OrderedMap<Coords, std::vector<const CellResults*>> cells_at;
  for (const CellResults& cell : study.cells) {
    cells_at[without(coords_of(cell), ranking.averaged)].push_back(&cell);
  }
  std::vector<Aggregate> aggregates;
  const Sizes sizes = cache_sizes(study.cells);
  for (const auto& [coords, cells] : cells_at) {
    aggregates.push_back(make_aggregate(coords, cells, ranking, sizes));
  }

  std::map<Coords, AggregateList> panels;
  for (Aggregate& aggregate : aggregates) panels[aggregate.panel()].push_back(&aggregate);
  for (const auto& [coords, panel] : panels) {
    mark_missing_tasks(panel);
    add_deltas(panel, ranking.against);
    std::map<std::string, AggregateList> by_budget;
    for (Aggregate* aggregate : panel) {
      if (can_compete(*aggregate)) by_budget[aggregate->coords[kRatio]].push_back(aggregate);
    }
    for (const auto& [budget, rivals] : by_budget) {
      // All that fit one cap on bytes are rivals, and so are all whose measure is a size.
      const bool share_cap =
          rivals.front()->info().has_byte_budget() && ranking.size == SizeKind::kHeld;
      if (share_cap || rivals.front()->is_in_bytes) {
        mark_leaders(rivals);
      } else {
        mark_leaders_by_size(rivals);
      }
    }
    mark_frontier(panel);
  }
  return aggregates;
}

}  // namespace kvbench::results

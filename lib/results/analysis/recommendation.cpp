#include "results/analysis/recommendation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <tuple>

#include "base/lists.h"
#include "results/analysis/cache_size.h"
#include "results/analysis/contenders.h"
#include "results/analysis/summary.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

using Contenders = std::vector<Contender>;

bool is_baseline(const Contender& contender) { return contender.info().press == kBaselinePress; }

// Tests contenders against each other. Its numbers are turned so that higher is better, and a
// perplexity is taken as its logarithm.
class Referee {
 public:
  // The truly best cell is lost if any one of `tests` tests errs, so each gets that part of the
  // risk.
  Referee(Scale scale, const CellInfo& info, int64_t tests)
      : is_logarithmic_(scale == Scale::kLogarithmic),
        scale_(is_logarithmic_ ? Scale::kPlain : scale),
        sign_(info.higher_is_better ? 1 : -1),
        significance_(kSignificance / static_cast<double>(std::max<int64_t>(1, tests))) {}

  // It is rounded, since equal means may differ by the order of their sums.
  [[nodiscard]] double merit(const Contender& contender) const {
    return sign_ * static_cast<float>(contender.score.mean);
  }

  // If the two cannot be paired, the interval is unknown.
  [[nodiscard]] Difference lead(const Contender& one, const Contender& other) const {
    const auto& [first, second] = sign_ > 0 ? std::tie(one, other) : std::tie(other, one);
    return paired_difference(first.strata, second.strata, scale_, significance_)
        .value_or(Difference{});
  }

  // Turns a loss in the score's own unit into the unit of a lead.
  [[nodiscard]] double margin(double loss, const Contender& baseline) const {
    constexpr double kRoundingError = 1e-9;
    return (is_logarithmic_ ? std::log1p(loss / baseline.score.mean) : loss) + kRoundingError;
  }

  // Equal cells could never be parted, so a gap counts as at least one point, or 1% of a score that
  // is no percentage.
  [[nodiscard]] std::optional<int64_t> more_samples(const Difference& seen, double gap,
                                                    const Contender& best) const {
    constexpr double kLeastShare = 0.01;
    const double whole = scale_ == Scale::kPercent ? 100
                         : is_logarithmic_         ? 1
                                                   : std::abs(best.score.mean);
    gap = std::max(std::abs(gap), kLeastShare * whole);
    if (gap == 0) return std::nullopt;
    const std::optional<int64_t> more = more_samples_to_detect(gap, seen, scale_, significance_);
    if (!more) return std::nullopt;
    int64_t unit = 1;  // of the second digit, since the figure is rough
    while (*more / unit >= 100) unit *= 10;
    return (*more + unit - 1) / unit * unit;
  }

 private:
  bool is_logarithmic_;
  Scale scale_;
  double sign_;
  double significance_;
};

bool is_surely_above(const Difference& lead, double limit) {
  return lead.ci95 && lead.ci95->low > limit;
}

bool fits(const Contender& contender, const ByteCap& cap) {
  if (cap.bytes > 0) return contender.bytes <= static_cast<double>(cap.bytes);
  // A cache has a few bytes of bookkeeping, which must not keep the ratio 0.75 from being a
  // quarter.
  return contender.share && *contender.share <= kEqualSize * cap.share;
}

// The contenders are sorted from the smallest, which wins if the means are equal.
void choose_under_cap(const Contenders& contenders, Recommendation& outcome) {
  const Referee referee(outcome.scale, contenders.front().info(), std::ssize(contenders) - 1);
  const auto best = std::ranges::max_element(
      contenders, {}, [&](const Contender& one) { return referee.merit(one); });
  outcome.best = *best;
  for (const Contender& rival : contenders) {
    if (&rival == &*best) continue;
    const Difference lead = referee.lead(*best, rival);
    if (is_surely_above(lead, 0)) continue;
    outcome.tied.emplace_back(rival).more_samples = referee.more_samples(lead, lead.mean, *best);
  }
  std::ranges::stable_sort(outcome.tied, std::greater(),
                           [&](const Contender& one) { return referee.merit(one); });
}

// The contenders are sorted from the smallest, and end with the baseline.
void choose_within_loss(Contenders contenders, Recommendation& outcome) {
  const Contender& baseline = contenders.back();
  const Referee referee(outcome.scale, baseline.info(), std::ssize(contenders) - 1);
  const double margin = referee.margin(*outcome.goal.max_loss, baseline);
  std::vector<const Contender*> possible;
  const Contender* best = nullptr;
  double first_bytes = 0;  // of the smallest whose mean is within the loss
  double most_bytes = std::numeric_limits<double>::infinity();
  for (Contender& contender : contenders) {
    if (contender.common_bytes > most_bytes) break;
    const Difference loss = referee.lead(baseline, contender);
    if (is_surely_above(loss, margin)) continue;
    possible.push_back(&contender);
    contender.is_surely_within_loss =
        &contender == &baseline || (loss.ci95 && loss.ci95->high <= margin);
    if (contender.is_surely_within_loss) {
      most_bytes = std::min(most_bytes, kEqualSize * contender.common_bytes);
    } else {
      contender.more_samples = referee.more_samples(loss, loss.mean - margin, baseline);
    }
    if (loss.samples == 0 || loss.mean > margin) continue;
    if (best == nullptr) first_bytes = contender.common_bytes;
    if (best == nullptr || (contender.common_bytes <= kEqualSize * first_bytes &&
                            referee.merit(contender) > referee.merit(*best))) {
      best = &contender;
    }
  }
  if (best == nullptr) return;
  outcome.best = *best;
  for (const Contender* rival : possible) {
    if (rival == best) continue;
    const Difference lead = referee.lead(*best, *rival);
    // A cell that is worse and no smaller cannot be the answer, whichever of the two is within the
    // loss.
    if (rival->common_bytes >= best->common_bytes && is_surely_above(lead, 0)) continue;
    Contender& tied = outcome.tied.emplace_back(*rival);
    const bool has_equal_size = std::max(rival->common_bytes, best->common_bytes) <=
                                kEqualSize * std::min(rival->common_bytes, best->common_bytes);
    if (has_equal_size && best->is_surely_within_loss && rival->is_surely_within_loss) {
      tied.more_samples = referee.more_samples(lead, lead.mean, *best);
    }
  }
}

Coords scope_of(const std::vector<const CellResults*>& cells) {
  Coords scope = without(coords_of(*cells.front()), {kCategory, kTask, kPress, kRatio});
  for (const Dimension dimension : {kBenchmark, kLength}) {
    std::vector<std::string> names;
    for (const CellResults* cell : cells) add_once(coords_of(*cell)[dimension], names);
    std::erase(names, "");
    scope[dimension] = fmt::format("{}", fmt::join(names, " and "));
  }
  return scope;
}

void sum_up_samples(Recommendation& outcome) {
  if (outcome.tied.empty()) return;
  outcome.more_samples = outcome.best->more_samples;
  for (const Contender& rival : outcome.tied) {
    const bool is_known = outcome.more_samples && rival.more_samples;
    outcome.more_samples =
        is_known ? std::max(outcome.more_samples, rival.more_samples) : std::nullopt;
  }
}

Recommendation recommend_among(const std::vector<const CellResults*>& cells, const Goal& goal,
                               bool is_finished) {
  Recommendation outcome{.goal = goal,
                         .scope = scope_of(cells),
                         .scale = scale_of(cells.front()->info, kScore),
                         .is_unfinished = !is_finished};
  Contenders contenders = gather_contenders(cells, outcome);
  if (contenders.empty()) return outcome;
  std::ranges::stable_sort(contenders, {}, [](const Contender& one) {
    return std::pair(one.common_bytes, !is_baseline(one));
  });
  const auto is_too_large = [&](const Contender& one) {
    return goal.max_bytes && !fits(one, *goal.max_bytes);
  };
  if (std::ranges::all_of(contenders, is_too_large)) {
    outcome.smallest = contenders.front();
    return outcome;
  }
  if (goal.max_loss) {
    // A cell that is no smaller than the baseline, such as a reader, has nothing to offer.
    const auto baseline = std::ranges::find_if(contenders, is_baseline);
    if (baseline == contenders.end()) return outcome;
    contenders.erase(baseline + 1, contenders.end());
  }
  std::erase_if(contenders,
                [&](const Contender& one) { return is_too_large(one) && !is_baseline(one); });
  if (!score_on_common_samples(outcome.scale, contenders)) return outcome;
  if (const auto baseline = std::ranges::find_if(contenders, is_baseline);
      baseline != contenders.end()) {
    for (Contender& one : contenders) {
      if (!is_baseline(one))
        one.delta = paired_difference(one.strata, baseline->strata, outcome.scale);
    }
  }
  std::erase_if(contenders, is_too_large);
  outcome.compared = std::ssize(contenders);
  if (goal.max_loss) {
    choose_within_loss(std::move(contenders), outcome);
  } else {
    choose_under_cap(contenders, outcome);
  }
  sum_up_samples(outcome);
  return outcome;
}

}  // namespace

std::vector<Recommendation> recommend(const Study& study, const Goal& goal) {
  OrderedMap<Coords, std::vector<const CellResults*>> groups;
  for (const CellResults& cell : study.cells) {
    Coords group = without(coords_of(cell), {kLength, kCategory, kTask, kPress, kRatio});
    if (scale_of(cell.info, kScore) == Scale::kPercent) group[kBenchmark].clear();
    groups[group].push_back(&cell);
  }
  std::vector<Recommendation> all;
  for (const auto& [group, cells] : groups)
    all.push_back(recommend_among(cells, goal, study.complete));
  return all;
}

std::vector<Recommendation> recommend_for_budgets(const Study& study) {
  std::vector<ByteCap> caps;
  for (const CellResults& cell : study.cells) {
    const std::optional<ByteCap> cap = byte_cap_of(cell.info);
    if (cap && std::ranges::count(caps, *cap) == 0) caps.push_back(*cap);
  }
  std::ranges::sort(caps, std::greater(),
                    [](const ByteCap& cap) { return std::pair(cap.share, cap.bytes); });
  std::vector<Recommendation> all;
  for (const ByteCap& cap : caps)
    std::ranges::move(recommend(study, {.max_bytes = cap}), std::back_inserter(all));
  return all;
}

}  // namespace kvbench::results

#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// In Ada-KV each head is guaranteed a few entries, and all heads compete for the rest of the
// layer's budget.
struct HeadShares {
  double alpha_safeguard = 0.2;

  void declare(PressParams& params) {
    params.add("alpha_safeguard", alpha_safeguard, kUnitInterval,
               "The share of the budget that each head is guaranteed.");
  }

  [[nodiscard]] int64_t floor(int64_t count) const {
    return std::max<int64_t>(1, share_of(count, alpha_safeguard));
  }

  // bool [heads, tokens], with `count` for each head on average
  [[nodiscard]] Tensor winners(const Ranking& ranking, int64_t count) const {
    const Tensor guaranteed =
        ranking.ranks.lt(floor(count)).logical_and(ranking.priority.isfinite());
    const Tensor contest = ranking.priority.masked_fill(guaranteed, kInfinity);
    return rank_descending(contest.flatten()).lt(contest.size(0) * count).view_as(contest);
  }
};

}  // namespace kvbench::presses

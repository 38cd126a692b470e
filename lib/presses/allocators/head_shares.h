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

  // bool [counts, heads, tokens], with each count for each head on average
  [[nodiscard]] Tensor all_winners(const Ranking& ranking,
                                   const std::vector<int64_t>& counts) const {
    const Tensor& priority = ranking.priority;
    std::vector<int64_t> limits;
    for (const int64_t count : counts)
      limits.insert(limits.end(), {floor(count), priority.size(0) * count});
    const Tensor sent = to_tensor(limits, priority.device()).view({-1, 2, 1});
    const Tensor guaranteed =
        ranking.ranks.lt(sent.narrow(1, 0, 1)).logical_and_(priority.gt(-kInfinity));
    const Tensor contest = priority.masked_fill(guaranteed, kInfinity);
    return rank_descending(contest.flatten(1)).lt(sent.select(1, 1)).view_as(contest);
  }

  // bool [heads, tokens]
  [[nodiscard]] Tensor winners(const Ranking& ranking, int64_t count) const {
    return ranking.for_count(fmt::format("winners {}", alpha_safeguard), count,
                             [&](const auto& counts) { return all_winners(ranking, counts); });
  }
};

}  // namespace kvbench::presses

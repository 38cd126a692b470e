#include "presses/core/ranking.h"

namespace kvbench::presses {

Tensor rank_descending(const Tensor& scores) {
  const Tensor order = scores.argsort(/*stable=*/true, -1, /*descending=*/true);
  const Tensor places = at::arange(scores.size(-1), order.options()).expand_as(order);
  return at::empty_like(order).scatter_(-1, order, places);
}

Ranking::Ranking(const Scores& scores, int64_t heads) : scores_(scores) {
  constexpr double kLargestScore = std::numeric_limits<float>::max();
  const int64_t tokens = scores.values.size(1);
  const int64_t sinks = std::min(scores.sinks, tokens);
  const int64_t recent = std::min(scores.recent, tokens - sinks);
  pinned = sinks + recent;
  priority = scores.values.to(at::kDouble).clamp(-kLargestScore, kLargestScore);
  // `count` descending values between `level` and `level` - 1 times the largest score.
  const auto descending = [&](int64_t count, double level) {
    return at::arange(count, priority.options()).mul(-0x1p-32).add(level).mul(kLargestScore);
  };
  priority.narrow(1, 0, sinks).copy_(descending(sinks, 3));
  priority.narrow(1, tokens - recent, recent).copy_(descending(recent, 2).flip(0));
  ranks = rank_descending(priority).expand({heads, tokens});
  priority = priority.expand({heads, tokens});
}

Ranking::Ranking(const std::vector<Ranking>& heads) {
  int64_t tokens = 0;
  for (const Ranking& head : heads) tokens = std::max(tokens, head.priority.size(1));
  priority = heads.at(0).priority.new_full({std::ssize(heads), tokens}, -kInfinity);
  for (int64_t head = 0; head < std::ssize(heads); ++head) {
    const Tensor& part = heads[head].priority;
    priority[head].narrow(0, 0, part.size(1)).copy_(part[0]);
    pinned = std::max(pinned, heads[head].pinned);
  }
  ranks = rank_descending(priority);
}

Tensor Ranking::plain_scores() const {
  Tensor values = scores_.values.to(at::kDouble).expand_as(ranks);
  if (pinned == 0) return values;
  if (!scores_.pins_are_scored) {
    const Tensor is_scored = ranks.ge(pinned);
    const Tensor best = values.where(is_scored, -kInfinity).max().nan_to_num(0, {}, 0);
    values = values.where(is_scored, best.add(1));
  }
  // Pinned tokens tie. A step far below float32's precision orders them by rank.
  return values.add(ranks.neg().add(pinned).clamp_min(0).to(at::kDouble), 0x1p-44);
}

std::vector<std::string> pinning_warnings(int64_t pinned, int64_t kept) {
  if (pinned <= kept) return {};
  return {
      "the budget is smaller than the tokens that the press pins; it kept its sinks, then "
      "the newest"};
}

}  // namespace kvbench::presses

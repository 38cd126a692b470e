#include "presses/core/ranking.h"

namespace kvbench::presses {
namespace {

constexpr double kLargestScore = std::numeric_limits<float>::max();

// The pinned tokens and their priorities, which lie above every score.
struct Pins {
  explicit Pins(const Scores& scores) {
    const int64_t tokens = scores.values.size(1);
    const int64_t sinks = std::min(scores.sinks, tokens);
    const auto add = [&](int64_t index, double level, int64_t place) {
      indices.push_back(index);
      priorities.push_back((level - static_cast<double>(place) * 0x1p-32) * kLargestScore);
    };
    for (int64_t i = 0; i < sinks; ++i) add(i, 3, i);
    for (int64_t i = 0; i < std::min(scores.recent, tokens - sinks); ++i) add(tokens - 1 - i, 2, i);
  }

  std::vector<int64_t> indices;
  std::vector<double> priorities;
};

}  // namespace

Tensor rank_descending(const Tensor& scores) {
  const Tensor order = scores.argsort(/*stable=*/true, -1, /*descending=*/true);
  const Tensor places = at::arange(scores.size(-1), order.options()).expand_as(order);
  return at::empty_like(order).scatter_(-1, order, places);
}

Ranking::Ranking(const Scores& scores, int64_t heads) : scores_(scores) {
  const int64_t tokens = scores.values.size(1);
  const Pins pins(scores);
  pinned = std::ssize(pins.indices);
  priority = scores.values.to(at::kDouble).clamp(-kLargestScore, kLargestScore);
  if (pinned > 0) {
    priority.index_copy_(
        1, to_tensor(pins.indices, priority.device()),
        to_tensor(pins.priorities, priority.device()).expand({priority.size(0), -1}));
  }
  ranks = rank_descending(priority).expand({heads, tokens});
  priority = priority.expand({heads, tokens});
}

std::vector<Ranking> Ranking::together(std::span<const Scores> all, int64_t heads,
                                       const std::vector<int64_t>& counts) {
  const int64_t tokens = all[0].values.size(1);
  const at::Device device = all[0].values.device();
  std::vector<Ranking> rankings;
  std::vector<Tensor> wide;
  std::vector<Tensor> narrow;
  std::vector<int64_t> pinned_indices;
  std::vector<double> pinned_priorities;
  for (const Scores& scores : all) {
    const bool is_wide = scores.values.scalar_type() == at::kDouble;
    TORCH_CHECK(!is_wide || narrow.empty(), "scores in float64 must come first");
    (is_wide ? wide : narrow).push_back(scores.values.expand({heads, tokens}));
    const Pins pins(scores);
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t start = (std::ssize(rankings) * heads + head) * tokens;
      for (const int64_t index : pins.indices) pinned_indices.push_back(start + index);
      std::ranges::copy(pins.priorities, std::back_inserter(pinned_priorities));
    }
    rankings.push_back(Ranking(scores));
    rankings.back().pinned = std::ssize(pins.indices);
  }
  if (!narrow.empty()) wide.push_back(at::cat(narrow).to(at::kDouble));
  const Tensor priority =
      at::cat(wide).clamp_(-kLargestScore, kLargestScore).view({-1, heads, tokens});
  const Tensor largest = priority.amax({1, 2});
  if (!pinned_indices.empty()) {
    priority.view(-1).index_copy_(0, to_tensor(pinned_indices, device),
                                  to_tensor(pinned_priorities, device));
  }
  const Tensor ranks = rank_descending(priority);
  const Tensor best = ranks.unsqueeze(1).lt(to_tensor(counts, device).view({-1, 1, 1}));
  for (int64_t index = 0; index < std::ssize(rankings); ++index) {
    Ranking& ranking = rankings[index];
    ranking.priority = priority[index];
    ranking.ranks = ranks[index];
    ranking.counts_ = counts;
    ranking.unchecked.largest = largest.narrow(0, index, 1);
    ranking.made_["best"] = best[index].unbind();
  }
  return rankings;
}

Tensor Ranking::best(int64_t count) const {
  // together() has made the rows for all counts, so this is never asked for more than one.
  return for_count("best", count,
                   [&](const auto& /*counts*/) { return ranks.lt(count).unsqueeze(0); });
}

Tensor Ranking::for_count(const std::string& key, int64_t count, const MakeForCounts& make) const {
  if (const auto found = std::ranges::find(counts_, count); found != counts_.end()) {
    std::vector<Tensor>& rows = made_[key];
    if (rows.empty()) rows = make(counts_).unbind();
    if (Tensor row = std::exchange(rows[found - counts_.begin()], {}); row.defined()) return row;
  }
  return make({count})[0];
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

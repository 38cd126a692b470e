#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct HeavyHitterRule {
  std::string group;
  int64_t capacity;
  int64_t recent;
  bool renumbering;

  // Accumulators [heads, length, G] -> scores [heads, length]. A mean ranks as the sum does.
  [[nodiscard]] Tensor reduce(const Tensor& sums) const {
    if (group == "max") return sums.amax(2);
    return group == "first" ? sums.select(2, 0) : sums.sum(2);
  }

  // For scores in order of position.
  [[nodiscard]] Tensor ranks(const Tensor& scores) const {
    return Ranking({.values = scores, .recent = recent}, scores.size(0)).ranks;
  }
};

class HeavyHitters : public DecodePolicy {
 public:
  explicit HeavyHitters(HeavyHitterRule rule) : rule_(std::move(rule)) {}

  [[nodiscard]] Needs needs() const override {
    return {.weights = true, .renumbering = rule_.renumbering};
  }

  void start(cache::RaggedCache& cache, int64_t /*planned_tokens*/) override {
    cache.limit_growth(rule_.capacity + 1);
  }

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    cache.state().add_(pass.weights);
    const int64_t excess = cache.longest_head() - rule_.capacity;
    if (excess <= 0) return;
    const Tensor scores = rule_.reduce(cache.by_head(cache.state()));
    const Tensor positions = cache.by_head(cache.positions());
    if (excess == 1) {
      // No sort is needed: the least goes, and of equals the latest.
      const Tensor open =
          scores.masked_fill(positions.gt(pass.last_position() - rule_.recent), kInfinity);
      const Tensor least = open.eq(open.amin(1, /*keepdim=*/true));
      cache.remove(positions.add(1).mul_(least).argmax(1));
      return;
    }
    const Tensor order = positions.argsort(/*stable=*/true, 1);
    const Tensor kept = positions.new_zeros({cache.slots()}, at::kBool);
    cache.by_head(kept).scatter_(1, order, rule_.ranks(scores.gather(1, order)).lt(rule_.capacity));
    cache.retain(kept);
  }

 private:
  HeavyHitterRule rule_;
};

struct H2o : Press {
  double recent_share = 0.5;
  std::string group = "mean";
  std::string positions = "original";

  void declare(PressParams& params) override {
    params.add("recent_share", recent_share, kUnitInterval,
               "The share of the budget, rounded down, that goes to the newest tokens.");
    params.add("group", group, {"mean", "sum", "first", "max", "repeat"},
               "How the query heads of a KV head agree; repeat gives each a copy of the cache.");
    params.add(
        "positions", positions, {"original", "slot"},
        "slot renumbers the entries without gaps, so a stream can outrun the model's limit.");
  }

  [[nodiscard]] PressTraits traits() const override {
    return {.evicts_while_decoding = true, .renumbers_positions = positions == "slot"};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t capacity = budget.capacity(layer.tokens());
    const HeavyHitterRule rule{group, capacity, share_of(capacity, recent_share),
                               positions == "slot"};
    const Tensor sums = layer.column_sums();
    const Tensor state = group == "repeat" ? sums.flatten(0, 1).unsqueeze(2) : sums.transpose(1, 2);
    const Tensor ranks = rule.ranks(rule.reduce(state));
    return {.kept = ranks.lt(capacity),
            .ranks = ranks,
            .policy = [rule] { return std::make_unique<HeavyHitters>(rule); },
            .state = state};
  }
};

const RegisterPress<H2o> kH2o{
    {.name = "h2o",
     .summary = "Keeps the newest tokens and those with the most attention so far, at every step.",
     .source = "arXiv 2306.14048; FMInference/H2O",
     .departures = {"Works under grouped-query attention, where the original fails.",
                    "Sums are float32, and each sequence has its own."}}};

}  // namespace
}  // namespace kvbench::presses

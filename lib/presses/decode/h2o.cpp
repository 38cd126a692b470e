#include "model/rope.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct HeavyHitterRule {
  std::string group;
  int64_t capacity;
  int64_t recent;

  // Accumulators [heads, length, G] -> scores [heads, length]. A mean ranks as the sum does.
  [[nodiscard]] Tensor reduce(const Tensor& sums) const {
    if (group == "max") return sums.amax(2);
    return group == "first" ? sums.select(2, 0) : sums.sum(2);
  }

  // The scores must be in order of position.
  [[nodiscard]] Tensor ranks(const Tensor& scores) const {
    return Ranking({.values = scores, .recent = recent}, scores.size(0)).ranks;
  }
};

class HeavyHitters : public CopiedPolicy<HeavyHitters> {
 public:
  explicit HeavyHitters(HeavyHitterRule rule) : rule_(std::move(rule)) {}

  [[nodiscard]] Needs needs() const override { return {.weights = true}; }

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
      // Evicting one entry needs no sort. The lowest score goes, and of equal scores the latest.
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

// Entries stand at their rank in order of position, so that evictions leave no gaps. Keys are
// stored without RoPE, and every pass turns them, and its own queries, to their present ranks.
class RankPositions : public Renumbering {
 public:
  explicit RankPositions(const model::RopeSpec& rope) : rope_(&rope) {}

  static Edit undo_rope(const LayerView& layer) {
    const model::RopeSpec rope = layer.place().spec->rope.at_length(layer.tokens());
    return [rope](Entries& entries, const Tensor& /*kept*/) {
      const model::Rotation rotation(rope, entries.positions.flatten());
      entries.keys = rotation.undo(entries.keys.flatten(0, 1).unsqueeze(1)).view_as(entries.keys);
    };
  }

  [[nodiscard]] Tensor keys_to_store(const Pass& pass) const override {
    return pass.raw_keys.contiguous();
  }

  [[nodiscard]] kernels::KeyValues read(const cache::RaggedCache& cache,
                                        const Pass& pass) const override {
    kernels::KeyValues entries = cache.read();
    const Tensor ranks = entries.positions.new_zeros({cache.slots()});
    cache.by_head(ranks).copy_(rank_descending(cache.by_head(entries.positions).neg()));
    entries.keys = model::Rotation(*rope_, ranks).apply(entries.keys.unsqueeze(1)).squeeze(1);
    const int64_t length = cache.longest_head();
    const Tensor newest = at::arange(length - pass.entries.count, length, ranks.options());
    pass.queries.copy_(model::Rotation(*rope_, newest).apply(pass.raw_queries));
    return entries;
  }

 private:
  const model::RopeSpec* rope_;
};

struct H2o : Press {
  double recent_share = 0.5;
  std::string group = "mean";
  std::string positions = "original";

  void declare(PressParams& params) override {
    params.add("recent_share", recent_share, kUnitInterval,
               "The share of the budget, rounded down, that goes to the newest tokens.");
    params.add("group", group, {"mean", "sum", "first", "max", "repeat"},
               "How the attention of the query heads that share a KV head is combined. With "
               "repeat, each query head gets its own copy of the cache.");
    params.add("positions", positions, {"original", "slot"},
               "With slot, the kept entries get consecutive positions, so that a sequence can pass "
               "the model's context limit.");
  }

  void describe(Parts& parts) const override {
    parts.policy = PolicyInfo{.renumbers_positions = positions == "slot"};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t capacity = budget.capacity(layer.tokens());
    const HeavyHitterRule rule{group, capacity, share_of(capacity, recent_share)};
    const Tensor sums = layer.column_sums();
    const Tensor state = group == "repeat" ? sums.flatten(0, 1).unsqueeze(2) : sums.transpose(1, 2);
    const Tensor ranks = rule.ranks(rule.reduce(state));
    Selection selection{.kept = ranks.lt(capacity),
                        .ranks = ranks,
                        .policy = std::make_shared<HeavyHitters>(rule),
                        .state = state};
    if (positions == "slot") {
      selection.edits = {RankPositions::undo_rope(layer)};
      selection.renumbering = std::make_shared<RankPositions>(layer.place().spec->rope);
    }
    return selection;
  }
};

const RegisterPress<H2o> kH2o{
    {.name = "h2o",
     .summary = "Keeps the newest tokens and those with the most attention so far, at every step.",
     .source = "arXiv 2306.14048; FMInference/H2O",
     .departures = {"It works under grouped-query attention, where the original fails.",
                    "Sums are float32, and each sequence has its own."}}};

}  // namespace
}  // namespace kvbench::presses

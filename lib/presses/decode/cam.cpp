#include <cmath>

#include "presses/core/attention_weights.h"
#include "presses/core/subsets.h"
#include "presses/decode/periodic_press.h"
#include "presses/decode/recent_passes.h"

namespace kvbench::presses {
namespace {

// Each entry's state is the attention that it has had from the last token of every pass.
class CacheMerging : public CopiedPolicy<CacheMerging> {
 public:
  CacheMerging(const FixedSizePress& press, const model::LayerSpec& spec, int64_t target,
               int64_t merge_budget, RecentPasses recent)
      : press_(press),
        spec_(spec),
        target_(target),
        merge_budget_(merge_budget),
        recent_(std::move(recent)) {}

  void start(cache::RaggedCache& cache, int64_t /*planned_tokens*/) override {
    cache.set_state(cache.positions().new_zeros({cache.slots(), 1}, at::kFloat));
  }

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    recent_.add(pass);
    const Tensor keys = cache.by_head(cache.read().keys).to(at::kFloat);
    const Tensor queries = pass.queries[-1].unflatten(0, {cache.head_count(), -1});
    const Tensor weights =
        attention_weights(queries.bmm(keys.mT()).div(std::sqrt(keys.size(2))), spec_);
    attention(cache).add_(weights.mean(1));

    const bool is_over = cache.longest_head() > target_;
    if ((is_over && recent_.count() >= press_.compression_interval) ||
        pass.entries.count >= target_) {
      cut(cache);
    }
    recent_.keep_last(press_.hidden_states_buffer_size);
  }

  void cut(cache::RaggedCache& cache) override {
    if (recent_.count() > 0 && cache.longest_head() > target_) evict(cache);
    recent_.clear();
  }

  [[nodiscard]] int64_t bytes() const override { return recent_.bytes(); }

 private:
  static Tensor attention(const cache::RaggedCache& cache) {
    return cache.by_head(cache.state()).select(2, 0);
  }

  // The values that stay. Each candidate is merged with a chance that grows with its attention, by
  // spreading its value over the next few of them.
  [[nodiscard]] Tensor merged(LayerView& layer, const Tensor& attention, const Tensor& kept,
                              const Tensor& candidates) const {
    const Tensor staying = indices_of(kept, target_);
    const Tensor kept_before = kept.cumsum(0).index_select(0, candidates).unsqueeze(1);
    const Tensor distance = layer.indices().slice(0, 0, target_).sub(kept_before);
    const Tensor is_near = distance.ge(0).logical_and(distance.lt(merge_budget_));
    const Tensor shares = is_near.div(is_near.sum(1, /*keepdim=*/true).clamp_min(1));

    const Tensor chance = attention.index_select(1, candidates)
                              .div(attention.index_select(1, staying).mm(shares.t()));
    Random random = layer.random(press_);
    const Tensor merges =
        draw_uniform(random, chance.numel(), layer.device()).view_as(chance).lt(chance);
    const Tensor added = layer.values().index_select(1, candidates).mul(merges.unsqueeze(2));
    return layer.values().index_select(1, staying).add(shares.t().matmul(added));
  }

  void evict(cache::RaggedCache& cache) {
    LayerView layer = recent_.view(cache);
    const Tensor scores = press_.scorer().plain_scores(layer, {.tokens = target_}).mean(0);
    const Tensor kept = rank_descending(scores).lt(target_);
    // The candidates are the best evicted entries, one for each pass. Here the later position wins
    // a tie.
    const int64_t count = std::min(recent_.count(), layer.tokens() - target_);
    const Tensor places = rank_descending(scores.masked_fill(kept, -kInfinity).flip(0)).flip(0);
    const Tensor values =
        merged(layer, attention(cache), kept, indices_of(places.lt(count), count));
    cache.retain(flags_by_slot(cache, kept.expand({layer.heads(), -1})));
    cache.set_values(values.flatten(0, 1).to(layer.stored_values().scalar_type()));
  }

  const FixedSizePress& press_;
  const model::LayerSpec& spec_;
  int64_t target_;
  int64_t merge_budget_;
  RecentPasses recent_;
};

struct Cam : FixedSizePress {
  int64_t merge_budget = 32;

  void declare(PressParams& params) override {
    FixedSizePress::declare(params);
    params.add("merge_budget", merge_budget, at_least(1),
               "The number of following kept tokens over which an evicted value is spread.");
  }

  void validate() const override {
    if (base_press->parts().scorer != base_press.get()) {
      throw InputError(
          "all heads keep the same tokens, so base_press must give scores, and {} "
          "gives none",
          base_press->name());
    }
    FixedSizePress::validate();
  }

  void describe(Parts& parts) const override {
    FixedSizePress::describe(parts);
    parts.policy->needs_even_heads = true;
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = keep_all(layer);
    const int64_t size = target(budget, layer.place().context_tokens, layer.tokens());
    selection.policy = std::make_shared<CacheMerging>(*this, *layer.place().spec, size,
                                                      merge_budget, RecentPasses(scorer(), layer));
    return selection;
  }
};

const RegisterPress<Cam> kCam{
    {.name = "cam",
     .summary =
         "Works like the press decoding, but adds some evicted values to the kept values that "
         "follow them. The more attention an evicted entry has had, the likelier that is.",
     .source = "OpenReview LCTmppB165",
     .departures = {"Without target_size the target is the cell's budget, not 2048.",
                    "The random draws differ from kvpress's.",
                    "A tie never makes a token both kept and evicted.",
                    "adakv is refused as base_press; kvpress fails at its first eviction."},
     .example = "cam(keydiff, compression_interval=4)"}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/core/lag_scores.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// The rule that prefill and decode share. The first `settled` entries are never looked at again.
struct BlockRule {
  int64_t lag;
  int64_t survivors;
  double value_weight;
  int64_t settled;

  [[nodiscard]] bool is_due(int64_t length) const { return length - settled >= 2 * lag; }

  // Evicts from each unsettled block that has a full block after it, by clearing flags of `kept`,
  // which is bool [heads, length].
  void thin(const Tensor& keys, const Tensor& values, const Tensor& kept) {
    const int64_t blocks = (keys.size(1) - settled) / lag - 1;
    const auto scores_of = [&](const Tensor& vectors) {
      return lag_scores(vectors.narrow(1, settled, (blocks + 1) * lag), lag);
    };
    const Tensor ranks = rank_descending(scores_of(keys).add(scores_of(values), value_weight));
    kept.narrow(1, settled, blocks * lag).copy_(ranks.lt(survivors).flatten(1));
    settled += blocks * survivors;
  }
};

class StreamingBlocks : public CopiedPolicy<StreamingBlocks> {
 public:
  explicit StreamingBlocks(BlockRule rule) : rule_(rule) {}

  void update(cache::RaggedCache& cache, const Pass& /*pass*/) override {
    if (!rule_.is_due(cache.longest_head())) return;
    const kernels::KeyValues entries = cache.read();
    const Tensor kept = cache.positions().new_ones({cache.slots()}, at::kBool);
    rule_.thin(cache.by_head(entries.keys), cache.by_head(entries.values), cache.by_head(kept));
    cache.retain(kept);
  }

 private:
  BlockRule rule_;
};

struct LagKvStream : Press {
  double retain = 0.5;
  int64_t n_sink = 16;
  int64_t lag_size = 128;
  double value_weight = 1;
  std::vector<int64_t> skip_layers;
  std::string prefill = "whole";

  void declare(PressParams& params) override {
    params.add("retain", retain, kUnitInterval, "The share of each block that is kept.");
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
    params.add("lag_size", lag_size, at_least(2), "The number of tokens in a block.");
    params.add("value_weight", value_weight, at_least(0),
               "The weight of the values' score, where that of the keys' score is 1.");
    params.add("skip_layers", skip_layers, at_least(0), "Layers that keep everything.");
    params.add("prefill", prefill, {"whole", "chunked"},
               "With chunked, it evicts during the prefill, a block at a time, which lowers the "
               "peak of memory.");
  }

  void normalize() override {
    std::ranges::sort(skip_layers);
    skip_layers.erase(std::ranges::unique(skip_layers).begin(), skip_layers.end());
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    require_two_channels(name(), model.head_dim);
    for (const int64_t layer : skip_layers) {
      if (layer < std::ssize(model.layers)) continue;
      throw InputError("{}: skip_layers has {}, and the model's {} layers count from 0", name(),
                       layer, model.layers.size());
    }
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.policy = PolicyInfo{};
    if (prefill != "chunked") return;
    parts.chunked_prefill = [this](const model::Manifest&, int64_t, const Budget&) {
      return ChunkedPrefill{.first_tokens = n_sink + 2 * lag_size, .chunk = lag_size};
    };
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    Selection selection = keep_all(layer);
    if (std::ranges::count(skip_layers, layer.place().index) > 0) return selection;
    BlockRule rule{lag_size, share_of(lag_size, retain), value_weight, n_sink};
    if (rule.is_due(layer.tokens()))
      rule.thin(layer.stored_keys(), layer.stored_values(), selection.kept);
    selection.policy = std::make_shared<StreamingBlocks>(rule);
    return selection;
  }
};

const RegisterPress<LagKvStream> kLagKvStream{
    {.name = "lagkv_stream",
     .summary = "Evicts from each block once, as soon as the next block is complete. This is the "
                "cache of LagKV's authors.",
     .source = "arXiv 2504.04704; AI-Lab-China-Merchants-Bank/LagKV",
     .departures = {"A channel that is constant in the next block counts as 0, not NaN.",
                    "The kept entries stay in order of position."},
     .example = "lagkv_stream(lag_size=32)"}};

}  // namespace
}  // namespace kvbench::presses

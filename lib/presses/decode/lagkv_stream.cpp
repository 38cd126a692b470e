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

  // Thins, in bool [heads, length], each unsettled block that has a full block after it.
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

class StreamingBlocks : public DecodePolicy {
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
    params.add("n_sink", n_sink, at_least(0), "Leading tokens that are always kept.");
    params.add("lag_size", lag_size, at_least(2), "Tokens in a block.");
    params.add("value_weight", value_weight, at_least(0),
               "Of the values' score against the keys'.");
    params.add("skip_layers", skip_layers, at_least(0), "Layers that keep everything.");
    params.add("prefill", prefill, {"whole", "chunked"},
               "chunked evicts during prefill, a block at a time, which bounds the peak.");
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

  [[nodiscard]] PressTraits traits() const override {
    return {.takes_budget = false,
            .evicts_while_decoding = true,
            .feeds_context = prefill == "chunked"};
  }

  [[nodiscard]] Feed feed(const model::Manifest& /*model*/, int64_t /*context_tokens*/,
                          const Budget& /*budget*/) const override {
    return {.prefilled = n_sink + 2 * lag_size, .step = lag_size};
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    Selection selection = keep_all(layer);
    if (std::ranges::count(skip_layers, layer.place().index) > 0) return selection;
    BlockRule rule{lag_size, share_of(lag_size, retain), value_weight, n_sink};
    if (rule.is_due(layer.tokens()))
      rule.thin(layer.stored_keys(), layer.stored_values(), selection.kept);
    selection.policy = [rule] { return std::make_unique<StreamingBlocks>(rule); };
    return selection;
  }
};

const RegisterPress<LagKvStream> kLagKvStream{
    {.name = "lagkv_stream",
     .summary = "LagKV's own cache: thins each block once, when the next is complete.",
     .source = "arXiv 2504.04704; AI-Lab-China-Merchants-Bank/LagKV",
     .departures = {"A channel that is constant in the next block counts as 0, not NaN.",
                    "Survivors stay in order of position."},
     .example = "lagkv_stream(lag_size=32)"}};

}  // namespace
}  // namespace kvbench::presses

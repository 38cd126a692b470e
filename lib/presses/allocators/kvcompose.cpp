#include "presses/allocators/model_wide_press.h"
#include "presses/core/replay_columns.h"

namespace kvbench::presses {
namespace {

Tensor aggregate(const Tensor& values, const std::string& how, int64_t dimension) {
  return how == "max" ? values.amax(dimension) : values.mean(dimension);
}

struct KvCompose : Press {
  bool structured = true;
  std::string agg_task = "max";
  std::string agg_group = "mean";
  std::string agg_head = "mean";
  bool add_v_norm = false;
  bool add_mean_across_heads = true;
  int64_t keep_token_lower_bound = 0;

  void declare(PressParams& params) override {
    const Choices ways{"max", "mean"};
    params.add("structured", structured, "Whether the heads of a layer keep the same count.");
    params.add("agg_task", agg_task, ways,
               "How the weights from the tokens of the second copy are combined.");
    params.add("agg_group", agg_group, ways,
               "How the query heads that share a KV head are combined.");
    params.add("agg_head", agg_head, ways,
               "How the sorted scores of the heads are combined into those of the layer.");
    params.add("add_v_norm", add_v_norm, "Whether scores are multiplied by the values' norms.");
    params.add("add_mean_across_heads", add_mean_across_heads,
               "Whether the mean score over the heads is added to each head's score.");
    params.add("keep_token_lower_bound", keep_token_lower_bound, at_least(0),
               "The number of entries that each head is guaranteed.");
  }

  void describe(Parts& parts) const override {
    parts.reconcile = std::bind_front(&KvCompose::reconcile, this);
    parts.uneven_heads = !structured;
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const {
    const model::LayerSpec& spec = *layer.place().spec;
    const Tokens context(layer.token_ids().begin(), layer.token_ids().end());
    const Tensor weights = replay_columns(layer.replay().run(context),
                                          {spec, layer.keys(), layer.tensors().positions[0],
                                           spec.attention_scale, spec.sliding_window},
                                          agg_task == "max" ? OverRows::kMax : OverRows::kMean);
    Tensor scores = aggregate(weights, agg_group, 1);
    if (add_v_norm) scores = scores.mul(layer.values().norm(2, -1));
    return {add_mean_across_heads ? scores.add(scores.mean(0)) : scores};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = postpone(*this, layer, budget, std::bind_front(&KvCompose::score, this));
    if (!selection.scores.defined()) return selection;
    constexpr double kSure = 1e9;
    selection.scores = selection.scores.add(selection.ranks.lt(keep_token_lower_bound), kSure);
    return selection;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const {
    if (layers.empty() || !layers[0].scores.defined()) return;
    const int64_t tokens = layers[0].kept.size(1);
    const int64_t entries = std::ssize(layers) * (structured ? tokens : layers[0].kept.numel());
    const int64_t count = budget.of_part(entries, tokens).kept(entries);
    if (!structured) {
      keep_best(layers, count);
      return;
    }
    // A layer's i-th composite token is made of each head's i-th best.
    std::vector<Tensor> by_layer;
    for (const Selection& layer : layers) {
      const Tensor sorted = layer.scores.scatter(1, layer.ranks, layer.scores);
      by_layer.push_back(aggregate(sorted, agg_head, 0));
    }
    const Tensor composite = at::stack(by_layer);
    composite[0].copy_(composite.amax(0));
    const Tensor counts = rank_descending(composite.flatten())
                              .lt(count)
                              .view_as(composite)
                              .sum(1)
                              .clamp_min(std::max<int64_t>(1, keep_token_lower_bound));
    for (int64_t i = 0; i < std::ssize(layers); ++i) layers[i].kept = layers[i].ranks.lt(counts[i]);
  }
};

const RegisterPress<KvCompose> kKvCompose{
    {.name = "kvcompose",
     .summary = "Keeps what a second copy of the context attends to, and shares the budget among "
                "the layers by those scores.",
     .source = "arXiv 2509.05165",
     .departures = {"With structured=false, entries are really freed and the second copy is "
                    "discarded. kvpress leaves that copy in the cache, uncompressed.",
                    "add_v_norm works; in kvpress it fails."},
     .waives = {{Rule::kNoEmptyHead,
                 "with structured=false, a head is sure only of keep_token_lower_bound"}}}};

}  // namespace
}  // namespace kvbench::presses

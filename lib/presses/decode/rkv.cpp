#include <ATen/ops/max_pool1d.h>

#include "presses/core/smoothing.h"
#include "presses/decode/scheduled_cuts.h"

namespace kvbench::presses {
namespace {

struct RkvRule {
  int64_t window_size = 8;
  int64_t kernel_size = 7;
  double mix_lambda = 0.07;

  // [heads, tokens - window_size], from queries [window_size, query heads, head_dim].
  [[nodiscard]] Tensor importance(LayerView& layer, const Tensor& queries) const {
    const Tensor by_head = queries.unflatten(1, {layer.heads(), -1}).transpose(0, 1).flatten(1, 2);
    const Tensor logits = by_head.bmm(layer.keys().slice(1, 0, -window_size).mT())
                              .mul_(layer.place().spec->attention_scale)
                              .unflatten(1, {window_size, -1});
    const Tensor weights = logits.amax(2).softmax(-1).mean(1);
    return at::max_pool1d(weights, kernel_size, /*stride=*/1, /*padding=*/kernel_size / 2);
  }

  // [heads, tokens]. The similarities are made a few rows at a time, so none is tokens x tokens.
  static Tensor redundancy(LayerView& layer) {
    constexpr int64_t kRows = 128;
    constexpr double kMatch = 0.5;
    const Tensor units = layer.keys().div(layer.keys().norm(2, -1, /*keepdim=*/true).add(1e-8));
    const Tensor columns = layer.indices().to(at::kFloat);
    const Tensor sums = units.new_zeros({layer.heads(), layer.tokens()}, at::kDouble);
    for (int64_t first = 0; first < layer.tokens(); first += kRows) {
      const Tensor similarity = units.slice(1, first, first + kRows).bmm(units.mT());
      similarity.diagonal(first, 1, 2).zero_();
      // A row without a match gives column 0, as in the original.
      const Tensor last_match = columns.where(similarity.gt(kMatch), 0).amax(2, /*keepdim=*/true);
      sums.add_(similarity.scatter_(2, last_match.to(at::kLong), 0).sum(1));
    }
    return sums.div(layer.tokens()).softmax(-1);
  }
};

class RedundancyCuts final : public ScheduledCuts {
 public:
  RedundancyCuts(const Press& press, const LayerView& context, const Budget& budget,
                 int64_t interval, const RkvRule& rule)
      : ScheduledCuts(press, context, budget, {interval}),
        rule_(rule),
        queries_(context.tensors().queries.slice(0, -rule.window_size).clone()) {}

  [[nodiscard]] std::unique_ptr<DecodePolicy> clone() const override {
    return std::make_unique<RedundancyCuts>(*this);
  }

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    const Tensor newest = pass.queries.slice(0, -rule_.window_size);
    const int64_t excess = queries_.size(0) + newest.size(0) - rule_.window_size;
    queries_ = at::cat({queries_.slice(0, std::max<int64_t>(0, excess)), newest});
    ScheduledCuts::update(cache, pass);
  }

  [[nodiscard]] int64_t bytes() const override { return allocated_bytes(queries_); }

 protected:
  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor scores = RkvRule::redundancy(layer).mul(rule_.mix_lambda - 1);
    scores.slice(1, 0, -rule_.window_size)
        .add_(rule_.importance(layer, queries_), rule_.mix_lambda);
    return {.values = scores, .recent = rule_.window_size};
  }

 private:
  RkvRule rule_;
  Tensor queries_;  // the last window_size, across passes and cuts
};

struct Rkv : Press, RkvRule {
  int64_t compression_interval = 128;

  void declare(PressParams& params) override {
    declare_interval(params, compression_interval);
    params.add("window_size", window_size, at_least(1),
               "The number of last queries that measure importance. As many of the newest entries "
               "are always kept.");
    params.add("kernel_size", kernel_size, between(1, 4095),
               "The width of the moving maximum over the importance. It must be odd.");
    params.add("mix_lambda", mix_lambda, kUnitInterval,
               "The weight of importance. Redundancy has the rest.");
  }

  void validate() const override { require_odd_kernel(kernel_size); }

  void check(const model::Manifest& /*model*/, const Budget& budget) const override {
    if (!budget.tokens) return;
    require_room_beside<InputError>(*this, *budget.tokens, "window_size", window_size);
  }

  void describe(Parts& parts) const override { parts.policy = PolicyInfo{}; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    require_room_beside<RunError>(*this, budget.capacity(layer.tokens()), "window_size",
                                  window_size);
    return ScheduledCuts::select(
        layer, std::make_shared<RedundancyCuts>(*this, layer, budget, compression_interval, *this));
  }
};

const RegisterPress<Rkv> kRkv{
    {.name = "rkv",
     .summary = "Keeps what the last queries attend to and what repeats no other key, while the "
                "answer grows.",
     .source = "arXiv 2505.24133; Zefan-Cai/R-KV",
     .departures = {"The kept entries stay in order of position, so pooling covers neighbours.",
                    "A cut depends on the length of the cache, and not on a counter that runs on "
                    "from earlier prompts.",
                    "retain_ratio and retain_direction are left out, since they have no useful "
                    "effect."},
     .example = "rkv(compression_interval=4)"}};

}  // namespace
}  // namespace kvbench::presses

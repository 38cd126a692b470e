#include <cmath>
#include <numeric>

#include "presses/allocators/model_wide_press.h"
#include "presses/allocators/observation_window.h"
#include "presses/core/smoothing.h"

namespace kvbench::presses {
namespace {

// Divides `total` entries among the layers by their weights. No layer gets more than `most`.
std::vector<int64_t> share_by_preference(const std::vector<double>& weights, int64_t total,
                                         int64_t most) {
  const double sum = std::reduce(weights.begin(), weights.end());
  std::vector<int64_t> counts(weights.size());
  std::ranges::transform(weights, counts.begin(),
                         [&](double weight) { return share_of(total, weight / sum); });
  const auto cut = [&] {
    int64_t excess = 0;
    for (int64_t& count : counts) excess += std::max<int64_t>(0, count - most);
    for (int64_t& count : counts) count = std::min(count, most);
    return excess;
  };
  const auto deal = [&](int64_t entries) {
    const int64_t open = std::ranges::count_if(counts, [&](int64_t count) { return count < most; });
    int64_t served = 0;
    for (int64_t& count : counts) {
      if (count < most) count += entries / open + (served++ < entries % open ? 1 : 0);
    }
  };
  deal(cut());
  deal(total - std::reduce(counts.begin(), counts.end()));
  for (int64_t excess = cut(); excess > 0; excess = cut()) deal(excess);
  return counts;
}

struct Cake : Press, ObservationWindow {
  double tau1 = 1;
  double tau2 = 1;
  double gamma = 200;

  void declare(PressParams& params) override {
    ObservationWindow::declare(params, /*least=*/2);
    params.add(
        "tau1", tau1, at_least(0.001),
        "A layer's preference grows with the entropy of its attention, to the power 1/tau1.");
    params.add("tau2", tau2, at_least(0.001),
               "It also grows with the variance over the queries, to the power 1/tau2.");
    params.add("gamma", gamma, at_least(0), "The weight of that variance in a token's score.");
  }

  void describe(Parts& parts) const override {
    parts.reads.add(reads());
    parts.reconcile = std::bind_front(&Cake::reconcile, this);
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    constexpr int64_t kKernelSize = 5;
    if (budget.kept(layer.tokens()) == layer.tokens()) return keep_all(layer);
    const Tensor weights = weights_before_window(*this, layer);
    const Tensor mean = weights.mean(2);
    const Tensor variance = weights.sub(mean.unsqueeze(2)).square().sum(2).div(window_size - 1);
    Selection selection = postpone(*this, layer, budget, [&](LayerView&, WatchedBudget) {
      const Tensor scores = mean.add(variance, gamma);
      return with_window_pinned(smooth(scores, kKernelSize, Edges::kZeros).mean(1));
    });
    const Tensor entropy = weights.mul(weights.add(1e-10).log()).sum(at::kDouble).neg();
    selection.metrics = {{"window_entropy", std::max(0.0, entropy.item<double>())},
                         {"window_variance", variance.sum(at::kDouble).item<double>()}};
    return selection;
  }

  // The preferences, relative to the largest. A small tau would overflow without the logarithms.
  [[nodiscard]] std::vector<double> preferences(std::span<const Selection> layers) const {
    std::vector<double> values(layers.size());
    std::ranges::transform(layers, values.begin(), [&](const Selection& layer) {
      return std::log(layer.metrics.at("window_entropy")) / tau1 +
             std::log(layer.metrics.at("window_variance")) / tau2;
    });
    const double largest = std::ranges::max(values);
    for (double& value : values) value = std::isinf(largest) ? 1 : std::exp(value - largest);
    return values;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const {
    if (layers.empty() || !layers[0].scores.defined()) return;
    const int64_t tokens = layers[0].kept.size(1);
    const int64_t window = std::min(window_size, budget.kept(tokens));
    const std::vector<int64_t> counts = share_by_preference(
        preferences(layers), (budget.kept(tokens) - window) * std::ssize(layers),
        tokens - window_size);
    for (size_t i = 0; i < layers.size(); ++i)
      layers[i].kept = layers[i].ranks.lt(window + counts[i]);
  }
};

const RegisterPress<Cake> kCake{
    {.name = "cake",
     .summary = "Gives more of the budget to layers whose attention is spread out and shifts from "
                "query to query. The total equals the budget exactly.",
     .source = "arXiv 2503.12491; antgroup/cakekv",
     .departures = {"It evicts once, where the original goes on at every step of the answer.",
                    "It evicts whenever the context exceeds the budget. The original waits for "
                    "window_size tokens more.",
                    "What a full layer cannot hold always goes to other layers. The original can "
                    "lose it.",
                    "The cascade, which evicts from earlier layers during the prefill, is left "
                    "out."}}};

}  // namespace
}  // namespace kvbench::presses

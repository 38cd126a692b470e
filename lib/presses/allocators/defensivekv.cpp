#include "presses/allocators/model_wide_press.h"
#include "presses/allocators/observation_window.h"
#include "presses/core/critical_scores.h"
#include "presses/core/smoothing.h"

namespace kvbench::presses {
namespace {

struct DefensiveKv : Press, ObservationWindow {
  int64_t kernel_size = 5;
  std::string scope = "layer";

  void declare(PressParams& params) override {
    ObservationWindow::declare(params, /*least=*/1);
    params.add("kernel_size", kernel_size, between(1, 4095),
               "The width of the moving mean over each query's weights. It must be odd.");
    params.add("scope", scope, {"layer", "model"},
               "Whether the heads of each layer compete for the budget, or those of all layers. "
               "With model it is the authors' Layer-DefensiveKV.");
  }

  void validate() const override { require_odd_kernel(kernel_size); }

  void describe(Parts& parts) const override {
    parts.reads.add(reads());
    parts.uneven_heads = true;
    if (scope == "model") parts.reconcile = compete;
  }

  // The values divided by their sum along a dimension. Zeros stay zeros.
  static Tensor shares(const Tensor& values, int64_t dimension) {
    return values.div(values.sum(dimension, /*keepdim=*/true).clamp_min(1e-30));
  }

  // [heads, tokens]: the largest weight of any query, or the mean of these if that is larger.
  [[nodiscard]] Tensor worst_case(const Tensor& weights) const {
    const Tensor rows = weights.flatten(1, 2);
    const Tensor smoothed =
        shares(smooth(rows, kernel_size, Edges::kZeros), 2).mul(rows.sum(2, /*keepdim=*/true));
    const Tensor largest = smoothed.amax(1);
    return largest.maximum(largest.mean(1, /*keepdim=*/true));
  }

  // bool [heads, tokens]: the tokens with most attention, up to a mass of 0.9 and a count of
  // `most`.
  [[nodiscard]] Tensor promoted(const Tensor& weights, int64_t most) const {
    // As in the original, this is the mass of the tokens just before the window.
    const Tensor set_aside = weights.slice(3, -window_size).sum(3).mean();
    const Tensor mass = shares(weights.flatten(1, 2).mean(1), 1);
    const Tensor ranks = rank_descending(mass);
    const Tensor running = at::empty_like(mass).scatter_(1, ranks, mass).cumsum(1);
    const Tensor count = running.lt(set_aside.neg().add(0.9)).sum(1, /*keepdim=*/true);
    return ranks.lt(count.clamp_max(most));
  }

  [[nodiscard]] Scores score(LayerView& layer, WatchedBudget budget) const {
    const Tensor weights = weights_before_window(*this, layer);
    const Tensor norms = CriticalScores::output_norms(layer).slice(1, 0, -window_size);
    // As in the original, the norms are divided by their sum over the heads, and not the tokens.
    const Tensor scores = worst_case(weights).mul(shares(norms, 0));
    const double kept_share =
        budget->ratio ? 1 - *budget->ratio
                      : budget->exact_kept(layer.tokens()) / static_cast<double>(layer.tokens());
    const int64_t most = share_of(scores.size(1), kept_share) - window_size;
    return with_window_pinned(scores.max().where(promoted(weights, most), scores));
  }

  static void compete(std::span<Selection> layers, const Budget& budget) {
    if (layers.empty() || !layers[0].scores.defined()) return;
    const Tensor& first = layers[0].scores;
    keep_best(layers, std::ssize(layers) * first.size(0) * budget.kept(first.size(1)));
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection =
        postpone(*this, layer, budget, std::bind_front(&DefensiveKv::score, this));
    if (scope == "layer") compete({&selection, 1}, budget);
    return selection;
  }
};

const RegisterPress<DefensiveKv> kDefensiveKv{
    {.name = "defensivekv",
     .summary = "Scores a token by the most attention that any of the last queries gives it, and "
                "lets the heads compete for the budget.",
     .source = "arXiv 2510.13334; FFY0/DefensiveKV",
     .departures = {"The window is pinned, where the original gives it the layer's best score.",
                    "If the budget leaves no room beside the window, no token is promoted. The "
                    "original then promotes nearly all.",
                    "The count for one head is rounded down, and not the total over the heads."}}};

}  // namespace
}  // namespace kvbench::presses

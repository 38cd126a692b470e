#include "presses/allocators/entropy_shares.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct EntropyBudget : Press {
  ScorerPtr press = make_scorer_from_call("observed_attention");
  double strength = 0.5;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer that chooses the entries within a layer.");
    params.add("strength", strength, kBelowOne, "How far a layer may stray from the budget.");
  }

  void describe(Parts& parts) const override {
    parts.reconcile = std::bind_front(&EntropyBudget::reconcile, this);
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    // Uniform causal attention has the most entropy: the sum of ln(i + 1), or ln(tokens!).
    const double most = std::lgamma(layer.tokens() + 1);
    const auto entropy = layer.row_entropy().to(at::kDouble).sum(2).mean().item<double>();
    Selection selection = press->select(layer, budget);
    selection.metrics["flatness"] = layer.tokens() == 1 ? 1 : entropy / most;
    return selection;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const {
    const int64_t tokens = layers[0].kept.size(1);
    if (budget.kept(tokens) == tokens) return;
    std::vector<double> flatness;
    for (const Selection& layer : layers) flatness.push_back(layer.metrics.at("flatness"));
    const auto counts = share_by_flatness(flatness, budget.kept(tokens), tokens, strength);
    for (size_t i = 0; i < layers.size(); ++i) {
      Selection& layer = layers[i];
      layer.kept = layer.ranks.lt(counts[i]);
      layer.warnings = pinning_warnings(layer.pinned, counts[i]);
    }
  }
};

const RegisterPress<EntropyBudget> kEntropyBudget{
    {.name = "entropy_budget",
     .summary = "Moves budget from layers with peaked attention to layers with flat attention. The "
                "total equals the budget exactly.",
     .source = "kvbench's own design, after the aim of NVIDIA/kvpress pull request 206"}};

}  // namespace
}  // namespace kvbench::presses

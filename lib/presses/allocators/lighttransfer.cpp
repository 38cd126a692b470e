#include <cmath>

#include "presses/allocators/lazy_layers.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct LightTransfer : Press {
  int64_t n_last = 32;
  int64_t n_recent = 1020;
  int64_t n_initial = 4;

  void declare(PressParams& params) override {
    params.add("n_last", n_last, at_least(1),
               "The number of last queries whose attention is measured.");
    params.add("n_recent", n_recent, at_least(1),
               "The number of newest tokens that a lazy layer keeps.");
    params.add("n_initial", n_initial, at_least(0),
               "The number of first tokens that are always kept.");
  }

  void describe(Parts& parts) const override {
    parts.reconcile = std::bind_front(&LightTransfer::reconcile, this);
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    Selection selection = keep_all(layer);
    const int64_t tokens = layer.tokens();
    if (tokens > n_initial + n_recent) {
      selection.metrics["lazy_mass"] =
          lazy_mass(layer, n_last, n_initial, {tokens - n_recent, tokens});
    }
    return selection;
  }

  void reconcile(std::span<Selection> layers, const Budget& budget) const {
    const int64_t tokens = layers[0].kept.size(1);
    const int64_t saving = tokens - n_initial - n_recent;
    if (saving <= 0) return;
    const double to_evict = budget.tokens ? static_cast<double>(tokens - budget.kept(tokens))
                                          : budget.ratio.value_or(0) * static_cast<double>(tokens);
    const double lazy_layers =
        std::ceil(to_evict * static_cast<double>(layers.size()) / static_cast<double>(saving));

    if (lazy_layers > static_cast<double>(layers.size())) {
      layers[0].warnings.emplace_back(
          "the budget is smaller than n_initial + n_recent, which even a lazy layer keeps");
    }

    std::vector<double> masses;
    for (const Selection& layer : layers) masses.push_back(layer.metrics.at("lazy_mass"));
    const std::vector<double> places = to_vector<double>(rank_descending(to_tensor(masses)));
    for (size_t i = 0; i < layers.size(); ++i) {
      if (places[i] < lazy_layers) keep_only_ends(layers[i].kept, n_initial, n_recent);
    }
  }
};

const RegisterPress<LightTransfer> kLightTransfer{
    {.name = "lighttransfer",
     .summary = "Cuts lazy layers down to the sinks and the newest tokens until the budget is met. "
                "A layer is the lazier, the more of its attention goes to those tokens.",
     .source = "arXiv 2410.13846, later versions",
     .departures = {"The budget sets the number of lazy layers, which the paper fixes at half."},
     .example = "lighttransfer(n_recent=32)",
     .keeps_fewer = "it cuts whole layers"}};

}  // namespace
}  // namespace kvbench::presses

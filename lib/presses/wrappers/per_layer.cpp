#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct PerLayer : Press {
  PressPtr press;
  std::vector<double> compression_ratios;

  void declare(PressParams& params) override {
    params.add_press("press", press, "The press that runs in each layer.");
    params.add("compression_ratios", compression_ratios, kBelowOne, "One ratio for each layer.");
    params.require();
  }

  void validate() const override {
    const Parts inner = press->parts();
    if (inner.takes_budget && !inner.reconcile && !inner.chunked_prefill) return;
    throw InputError("{} takes no ratio for a single layer", press->spec());
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    if (compression_ratios.size() != model.layers.size()) {
      throw InputError("{}: has {} compression_ratios, and the model {} layers", name(),
                       compression_ratios.size(), model.layers.size());
    }
    for (const double ratio : compression_ratios) press->check(model, {.ratio = ratio});
  }

  void describe(Parts& parts) const override { parts.takes_budget = false; }

  [[nodiscard]] bool accepts_readers() const override { return true; }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    return press->select(layer, {.ratio = compression_ratios.at(layer.place().index)});
  }
};

const RegisterPress<PerLayer> kPerLayer{
    {.name = "per_layer",
     .summary = "Runs a press at a ratio of its own in each layer. To sweep over budgets, use "
                "layer_budget.",
     .source = "kvpress's PerLayerCompressionPress",
     .departures = {"It runs without flash attention, where kvpress fails.",
                    "A list of the wrong length is refused, and so is a ratio of 1.",
                    "A learned scorer works inside it, since its artefact is loaded."},
     .example = "per_layer(keydiff, compression_ratios=[0.2, 0.4, 0.6, 0.8])"}};

}  // namespace
}  // namespace kvbench::presses

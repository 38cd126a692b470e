#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct PerLayer : Press {
  PressPtr press;
  std::vector<double> compression_ratios;

  void declare(PressParams& params) override {
    params.add_press("press", press, "What runs in each layer.");
    params.add("compression_ratios", compression_ratios, kBelowOne, "One for each layer.");
    params.require();
  }

  void validate() const override {
    const PressTraits inner = press->traits();
    if (inner.takes_budget && !inner.spans_layers && !inner.feeds_context) return;
    throw InputError("{} takes no ratio for a single layer", press->spec());
  }

  void check(const model::Manifest& model, const Budget& /*budget*/) const override {
    if (compression_ratios.size() != model.layers.size()) {
      throw InputError("{}: has {} compression_ratios, and the model {} layers", name(),
                       compression_ratios.size(), model.layers.size());
    }
    for (const double ratio : compression_ratios) press->check(model, {.ratio = ratio});
  }

  [[nodiscard]] PressTraits traits() const override {
    PressTraits merged = Press::traits();
    merged.takes_budget = false;
    return merged;
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    return press->select(layer, {.ratio = compression_ratios.at(layer.place().index)});
  }
};

const RegisterPress<PerLayer> kPerLayer{
    {.name = "per_layer",
     .summary = "Runs a press at a ratio of its own in each layer. layer_budget can be swept.",
     .source = "kvpress's PerLayerCompressionPress",
     .departures = {"It runs without flash attention, where kvpress fails.",
                    "A list of the wrong length is refused, and so is a ratio of 1.",
                    "The artefact of a learned scorer is loaded."},
     .example = "per_layer(keydiff, compression_ratios=[0.2, 0.4, 0.6, 0.8])"}};

}  // namespace
}  // namespace kvbench::presses

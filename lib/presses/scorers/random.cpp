#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct RandomPress : Scorer {
  std::optional<int64_t> seed;

  // The seed acts by being part of the press's canonical name, which seeds its draws.
  void declare(PressParams& params) override {
    params.add("seed", seed, at_least(0), "Gives other draws under the same seed of the study.");
  }

  Scores score(LayerView& layer) const override {
    Random random = layer.random(*this);
    const Tensor draws = draw_uniform(random, layer.heads() * layer.tokens(), layer.device());
    return {draws.view({layer.heads(), -1})};
  }
};

const RegisterPress<RandomPress> kRandomPress{
    {.name = "random",
     .summary = "Keeps a uniform sample in each head: the control that any press should beat.",
     .source = "kvpress's RandomPress",
     .departures = {"Draws are our own, and differ from layer to layer even with a seed."}}};

}  // namespace
}  // namespace kvbench::presses

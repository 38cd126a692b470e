#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct RandomPress : Scorer {
  std::optional<int64_t> seed;

  // The seed is not read here. It is part of the canonical call, which seeds the draws.
  void declare(PressParams& params) override {
    params.add("seed", seed, at_least(0),
               "Another value gives other draws under the same seed of the study.");
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    Random random = layer.random(*this);
    const Tensor draws = draw_uniform(random, layer.heads() * layer.tokens(), layer.device());
    return {draws.view({layer.heads(), -1})};
  }
};

const RegisterPress<RandomPress> kRandomPress{
    {.name = "random",
     .summary = "Keeps a uniform sample in each head: the control that any press should beat.",
     .source = "kvpress's RandomPress",
     .departures = {"The random draws differ from kvpress's. Each layer gets other draws, even if "
                    "seed is given."}}};

}  // namespace
}  // namespace kvbench::presses

#include <cmath>

#include "presses/core/statistics.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Leverage : Scorer {
  int64_t sketch_dimension = 48;

  void declare(PressParams& params) override {
    params.add("sketch_dimension", sketch_dimension, between(1, 1024),
               "The number of random directions on which the keys are projected.");
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor keys = layer.raw_keys();
    Random random = layer.random(*this);
    const Tensor sketch =
        draw_normal(random, layer.heads() * keys.size(2) * sketch_dimension, layer.device())
            .view({layer.heads(), -1, sketch_dimension})
            .div(std::sqrt(sketch_dimension));
    const Tensor sketched = keys.sub(keys.mean(1, /*keepdim=*/true)).bmm(sketch);
    return {z_scores(ridge_leverage(sketched, keys.new_ones({1}), /*ridge=*/0.01))};
  }
};

const RegisterPress<Leverage> kLeverage{
    {.name = "leverage",
     .summary = "Keeps the keys that are outliers before RoPE, by sketched leverage scores.",
     .source = "arXiv 2507.08143",
     .departures = {"The random draws differ from kvpress's.",
                    "The Gram matrix is float64, so its ridge stays 0.01; kvpress raises it "
                    "while float32 fails.",
                    "It also runs while decoding."}}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/core/registry.h"

namespace kvbench {
namespace {

struct KeyDiff : Scorer {
  Scores score(LayerView& layer) const override {
    const auto unit = [](const Tensor& vectors, double least_norm) {
      return vectors.div(vectors.norm(2, -1, /*keepdim=*/true).clamp_min(least_norm));
    };
    const Tensor anchor = unit(layer.keys(), 1e-12).mean(1, /*keepdim=*/true);
    return {unit(layer.keys(), 1e-8).mul(unit(anchor, 1e-8)).sum(-1).neg()};
  }
};

const RegisterPress<KeyDiff> kEntry{
    {.name = "keydiff",
     .summary = "Keeps the keys that point furthest from the mean direction of all keys.",
     .source = "arXiv 2504.15364"}};

}  // namespace
}  // namespace kvbench

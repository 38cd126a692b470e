#include "presses/core/statistics.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct KeyDiff : Scorer {
  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    const Tensor anchor = unit(layer.keys(), 1e-12).mean(1, /*keepdim=*/true);
    return {unit(layer.keys(), 1e-8).mul(unit(anchor, 1e-8)).sum(-1).neg()};
  }
};

const RegisterPress<KeyDiff> kKeyDiff{
    {.name = "keydiff",
     .summary = "Keeps the keys that point furthest from the mean direction of all keys.",
     .source = "arXiv 2504.15364"}};

}  // namespace
}  // namespace kvbench::presses

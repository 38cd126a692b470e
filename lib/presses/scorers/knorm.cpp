#include "kernels/rows.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct KeyNorm : Scorer {
  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    return {kernels::norms(layer.stored_keys()).neg()};
  }
};

const RegisterPress<KeyNorm> kKeyNorm{{.name = "knorm",
                                       .summary = "Keeps the tokens with the shortest keys.",
                                       .source = "arXiv 2406.11430"}};

}  // namespace
}  // namespace kvbench::presses

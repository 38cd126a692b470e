#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct NoPress : Press {
  void describe(Parts& parts) const override { parts.takes_budget = false; }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    return keep_all(layer);
  }
};

const RegisterPress<NoPress> kNoPress{
    {.name = "none", .summary = "Keeps everything: the baseline.", .source = "kvpress's no_press"}};

}  // namespace
}  // namespace kvbench::presses

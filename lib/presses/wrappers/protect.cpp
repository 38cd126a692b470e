#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// The engine does the protecting, since it must come after every other part of the press.
struct Protect : Press {
  PressPtr press;

  void declare(PressParams& params) override {
    params.add_press("press", press, "The press that gets what is left of the budget.");
  }

  void validate() const override {
    if (press->parts().low_rank) throw InputError("{} evicts nothing", press->spec());
    if (press->parts().bias) {
      throw InputError("{} fits its kept entries together, so none can be added or left as it is",
                       press->spec());
    }
    if (press->parts().policy.value_or(PolicyInfo{}).renumbers_positions) {
      throw InputError("{} renumbers positions, and protected entries keep theirs", press->spec());
    }
  }

  void describe(Parts& parts) const override { parts.protects = true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    return press->select(layer, budget);
  }
};

const RegisterPress<Protect> kProtect{
    {.name = "protect",
     .summary = "Keeps the system turn and a row's protected pieces in every head, and pays for "
                "them out of the same budget.",
     .source = "kvbench, after the whitelisting of arXiv 2510.00231",
     .example = "protect(keydiff)"}};

}  // namespace
}  // namespace kvbench::presses

#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// How a short list is spread over the pressed layers.
struct LayerPattern {
  std::string expand = "blocks";

  void declare(PressParams& params) {
    params.add("expand", expand, {"blocks", "cycle"},
               "How a list is spread over the layers. With blocks, [a, b] becomes a, a, b, b. With "
               "cycle, it becomes a, b, a, b.");
  }

  static void require_divisor(std::string_view press, int64_t items, const model::Manifest& model) {
    const int64_t layers = count_pressed(model);
    if (layers % items == 0) return;
    throw InputError("{}: a list of {} does not divide the model's {} {}layers", press, items,
                     layers, layers < std::ssize(model.layers) ? "pressed " : "");
  }

  [[nodiscard]] int64_t item_for(int64_t layer, int64_t layers, int64_t items) const {
    return expand == "cycle" ? layer % items : layer * items / layers;
  }
};

}  // namespace kvbench::presses

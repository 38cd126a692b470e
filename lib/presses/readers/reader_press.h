#pragma once

#include <memory>

#include "presses/core/reader.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {

// The base of a press that keeps every entry, and spends its budget on what each query reads.
struct ReaderPress : Press {
  int64_t dense_layers = 0;

  [[nodiscard]] virtual std::shared_ptr<const Reader> make_reader(LayerView& layer,
                                                                  int64_t budget) const = 0;

  void declare_dense_layers(PressParams& params) {
    params.add("dense_layers", dense_layers, at_least(0),
               "The number of first layers in which a query reads every entry.");
  }

  void check(const model::Manifest& /*model*/, const Budget& budget) const override {
    if (!budget.is_in_bytes()) return;
    throw InputError(
        "{}: it saves reading and frees no memory, so it cannot meet a budget in bytes; give it a "
        "compression ratio or a token budget",
        name());
  }

  void describe(Parts& parts) const override { parts.reader = true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = keep_all(layer);
    if (layer.place().index >= dense_layers) {
      selection.reader = make_reader(layer, budget.capacity(layer.tokens()));
    }
    return selection;
  }
};

}  // namespace kvbench::presses

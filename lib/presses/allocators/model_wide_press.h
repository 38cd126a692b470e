#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// A press whose scores compete across all heads and layers, with no floor for any.
struct ModelWidePress : Press {
  bool layerwise = false;

  [[nodiscard]] virtual Scores score(LayerView& layer) const = 0;

  void declare(PressParams& params) override;
  [[nodiscard]] PressTraits traits() const override {
    return {.spans_layers = true, .uneven_heads = true};
  }
  // Keeps all, and leaves the scores to `reconcile`.
  Selection select(LayerView& layer, const Budget& budget) const override;
  void reconcile(std::span<Selection> layers, const Budget& budget) const override;
};

// Keeps the `count` best of all these layers' Selection::scores.
void keep_best(std::span<Selection> layers, int64_t count);

// Keeps all for now, with scores that are computed once for all budgets; or with none, if the
// budget evicts nothing. Throws RunError if one is NaN.
Selection postpone(const Press& press, LayerView& layer, const Budget& budget,
                   const std::function<Scores()>& score);

}  // namespace kvbench::presses

#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// A press whose scores compete across all heads and layers. No head is guaranteed any entry.
struct ModelWidePress : Press {
  bool layerwise = false;

  [[nodiscard]] virtual Scores score(LayerView& layer, WatchedBudget budget) const = 0;

  void declare(PressParams& params) override;
  void describe(Parts& parts) const override {
    parts.reconcile = std::bind_front(&ModelWidePress::reconcile, this);
    parts.uneven_heads = true;
  }
  // Keeps everything for now, and leaves the choice to `reconcile`.
  Selection select(LayerView& layer, const Budget& budget) const override;
  void reconcile(std::span<Selection> layers, const Budget& budget) const;
};

// Keeps the `count` best of all these layers' Selection::scores.
void keep_best(std::span<Selection> layers, int64_t count);

// A selection that keeps everything for now and carries the scores, for a later choice across
// layers. It has no scores if the budget evicts nothing. Throws RunError if a score is NaN.
Selection postpone(const Press& press, LayerView& layer, const Budget& budget,
                   const ScoreFunction& score);

}  // namespace kvbench::presses

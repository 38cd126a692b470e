#pragma once

#include "presses/core/press.h"

namespace kvbench::presses {

// A press that gives each entry a score and keeps each head's best. Wrappers take the score alone.
class Scorer : public Press {
 public:
  [[nodiscard]] virtual Scores score(LayerView& layer, WatchedBudget budget) const = 0;
  [[nodiscard]] virtual Inputs reads() const { return {}; }

  // The scores for wrappers that do arithmetic on them. By default see Ranking::plain_scores.
  [[nodiscard]] virtual Tensor plain_scores(LayerView& layer, const Budget& budget) const;

  void describe(Parts& parts) const override;
  [[nodiscard]] Selection select(LayerView& layer, const Budget& budget) const override;

 protected:
  // Throws RunError if the layer does not pass the floor of reads().
  void require_enough_tokens(const LayerView& layer) const;
};

using ScorerPtr = std::shared_ptr<const Scorer>;

}  // namespace kvbench::presses

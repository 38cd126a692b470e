#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// CriticalKV has two stages. First a scorer's best entries stay. Then the scores of the rest are
// multiplied by how far their values can move the layer's output.
struct CriticalScores {
  double epsilon = 1e-4;
  double first_stage_ratio = 0.5;

  void declare(PressParams& params) {
    params.add("epsilon", epsilon, at_least(0),
               "This is added to each score before it is weighted by the value's effect.");
    params.add("first_stage_ratio", first_stage_ratio, kUnitInterval,
               "The share of the budget that is filled by the scorer's own scores.");
  }

  // [heads, tokens]: the L1 norm of a value after the output projection, averaged over the group.
  static const Tensor& output_norms(LayerView& layer) {
    return layer.remembered("output_l1_norms", [&] { return compute_output_norms(layer); });
  }

  static Tensor compute_output_norms(LayerView& layer) {
    const Tensor projection = layer.output_projection();
    const Tensor sums = layer.values().new_zeros({layer.heads(), layer.tokens()});
    for (int64_t head = 0; head < layer.heads(); ++head) {
      for (const Tensor& columns : projection[head].unbind()) {
        sums[head].add_(layer.values()[head].mm(columns.t()).abs_().sum(1));
      }
    }
    return sums.div(projection.size(1));
  }

  // `first_stage` is int64 [heads, 1] or [1]: how many of the scorer's best stay.
  [[nodiscard]] Tensor weighed(LayerView& layer, const Scorer& scorer, const Budget& budget,
                               const Tensor& first_stage) const {
    const Tensor stays = layer.ranking(scorer, budget).ranks.lt(first_stage);
    return scorer.plain_scores(layer, budget)
        .add(epsilon)
        .mul(output_norms(layer))
        .masked_fill(stays, std::numeric_limits<float>::max());
  }
};

}  // namespace kvbench::presses

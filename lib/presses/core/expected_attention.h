#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// RoPE's matrix, averaged over the next `positions`. It is transposed, so that it rotates row
// vectors.
Tensor mean_rotation(const LayerView& layer, int64_t positions);

// Treats future queries as Gaussian. Then E exp(q.k) = exp(mean.k + k' covariance k / 2).
struct ExpectedAttentionScorer : Scorer {
  int64_t n_future_positions = 512;
  int64_t n_sink = 4;
  bool use_covariance = true;
  bool use_vnorm = true;
  double epsilon = 0;

  // The moments of the queries before RoPE.
  struct Moments {
    Tensor mean;          // [heads, G, 1, head_dim]
    Tensor covariance{};  // [heads, G, head_dim, head_dim], if it is used
  };
  [[nodiscard]] virtual Moments moments(LayerView& layer) const = 0;

  void declare(PressParams& params) override;
  [[nodiscard]] Inputs reads() const override { return {.floor = {n_sink, "n_sink"}}; }
  Scores score(LayerView& layer, WatchedBudget budget) const override;
};

}  // namespace kvbench::presses

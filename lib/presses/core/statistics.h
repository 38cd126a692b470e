#pragma once

#include <ATen/ops/linalg_cholesky.h>

#include "kernels/tensor.h"

namespace kvbench::presses {

// The vectors along the last dimension, scaled to length 1.
inline Tensor unit(const Tensor& vectors, double least_norm) {
  return vectors.div(vectors.norm(2, -1, /*keepdim=*/true).clamp_min(least_norm));
}

// Scores in standard deviations from their mean, over all heads and tokens together.
inline Tensor z_scores(const Tensor& scores) {
  const Tensor centred = scores.sub(scores.mean());
  const Tensor variance = centred.square().sum().div(std::max<int64_t>(1, scores.numel() - 1));
  return centred.div(variance.sqrt().clamp_min(1e-6));
}

// y' (ridge I + sum of w y y')^-1 y for each row y. In float64, so that the matrix stays positive.
// rows [..., tokens, width] and weights [..., tokens] -> [..., tokens]
inline Tensor ridge_leverage(const Tensor& rows, const Tensor& weights, double ridge) {
  const Tensor wide = rows.to(at::kDouble);
  const Tensor gram = wide.mul(weights.unsqueeze(-1)).mT().matmul(wide);
  gram.diagonal(0, -2, -1).add_(ridge);
  return wide.matmul(at::linalg_cholesky(gram).inverse().mT()).square_().sum(-1);
}

}  // namespace kvbench::presses

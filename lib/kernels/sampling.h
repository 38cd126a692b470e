#pragma once

#include "kernels/draw.h"
#include "kernels/tensor.h"

namespace kvbench::kernels {

// Draws tokens without waiting for the device. A row's tokens are ranked by logit, and equal ones
// by id. Of the first top_k, the fewest are kept whose share of the probability reaches top_p. The
// drawn token is the one at which the running share of those reaches Draw::uniform.
// A row whose largest logit is not finite gives its `best`.
// logits float32 [rows, vocabulary] and their argmax `best` int64 [rows] -> int64 [draws]
Tensor draw_tokens(const Tensor& logits, const Tensor& best, std::span<const Draw> draws);

}  // namespace kvbench::kernels

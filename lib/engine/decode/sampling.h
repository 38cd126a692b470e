#pragma once

#include "base/random.h"
#include "engine/job.h"
#include "kernels/tensor.h"

namespace kvbench::engine {

// Draws a token from logits [vocabulary]: temperature first, then top_k, then top_p, as
// transformers does. It takes one draw, so cells given equal seeds stay comparable.
Token sample_token(const Tensor& logits, const Sampling& sampling, Random& random);

TopLogits top_logits(const Tensor& logits);

}  // namespace kvbench::engine

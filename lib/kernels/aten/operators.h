#pragma once

#include "kernels/aten/padded.h"

// ATen's fused attention operators, in kvbench's terms.
namespace kvbench::kernels::aten {

// Flash attention takes only bfloat16, and masks only by index.
bool suits_flash(const Queries& queries, const Batch& batch);
Partial flash_attention(const Queries& queries, const Batch& batch);

// For a prefill, a second call gives the column sums.
bool suits_flash_sums(const Queries& queries, const Batch& batch);
void add_flash_sums(const Queries& queries, const Batch& batch, const Partial& attention);

// Efficient attention takes any mask, and float32 too. `vectors` are a block of Batch::rows_of,
// `keys` and `values` one of PaddedBatch::by_head, and `mask` is PaddedBatch::mask.
Partial efficient_attention(const Tensor& vectors, const Tensor& keys, const Tensor& values,
                            const Tensor& mask, double scale);

}  // namespace kvbench::kernels::aten

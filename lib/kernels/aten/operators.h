#pragma once

#include "kernels/aten/padded.h"

// ATen's fused attention operators, in kvbench's terms.
namespace kvbench::kernels::aten {

// Flash attention takes only bfloat16, no bias, and no mask but a causal one or a sliding window.
bool suits_flash(const Queries& queries, const Bucket& bucket);
Partial flash_attention(const Queries& queries, const Bucket& bucket);
// Whether a row of that result may have seen no key.
bool flash_has_empty_rows(const Bucket& bucket);

// For a prefill, a second run of flash attention gives the column sums.
bool suits_flash_sums(const Queries& queries, const Bucket& bucket);
void add_flash_sums(const Queries& queries, const Bucket& bucket, const Partial& attention);

// Memory-efficient attention takes any mask, and float32 too. `vectors` is a block of
// Bucket::rows_of, and the other tensors come from PaddedBucket.
Partial efficient_attention(const Tensor& vectors, const Tensor& keys, const Tensor& values,
                            const Tensor& excluded, const Tensor& key_bias, double scale);

}  // namespace kvbench::kernels::aten

#pragma once

#include "kernels/attention.h"
#include "kernels/rows.h"

namespace kvbench::cpu {

// These two exist only in a build with Highway.
bool can_attend(const Queries& queries);
void attend(const Queries& queries, std::span<const AttentionJob> jobs, Attention& state);

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to);
Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin);
Tensor dequantize(const PackedRows& packed);

}  // namespace kvbench::cpu

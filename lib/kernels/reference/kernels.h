#pragma once

#include "kernels/attention.h"
#include "kernels/rows.h"

// Each kernel in plain tensor operations. Tuned kernels are tested against these, and they serve
// wherever there is no tuned one.
namespace kvbench::reference {

void attend(const Queries& queries, std::span<const AttentionJob> jobs, Attention& state);
void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to);
Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin);
Tensor dequantize(const PackedRows& packed);

}  // namespace kvbench::reference

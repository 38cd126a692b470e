#pragma once

#include <span>

#include "kernels/tensor.h"

// Kernels that treat each row, or token, on its own.
namespace kvbench {

using Indices = std::span<const int64_t>;

// target[to[i]] = source[from[i]]. Both are contiguous and of one type, and may be the same
// tensor if no row is both read and written.
void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to);

// Turns channel c of each head with channel c + pairs; channels from 2 * pairs on are copied.
// vectors [rows, heads, head_dim], cos and sin float32 [rows, pairs] -> contiguous, same type.
Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin);

// Rows of codes of 2, 4 or 8 bits, the first channel in a byte's lowest bits.
struct PackedRows {
  Tensor codes;      // uint8 [rows, channels * bits / 8]
  Tensor range_ids;  // int32 [rows], on the CPU; a row with a negative one reads as zeros
  Tensor ranges;     // [ids, 2, parts]: the lowest value and the step of each part of a row
  int64_t bits = 8;
};

// Integer codes [rows, channels] -> PackedRows::codes.
Tensor pack_codes(const Tensor& codes, int64_t bits);

// -> float32 [rows, channels]: lowest + step * code.
Tensor dequantize(const PackedRows& packed);

}  // namespace kvbench

#pragma once

#include "kernels/tensor.h"

// Kernels that treat each row, or token, on its own.
namespace kvbench::kernels {

// Turns channel c of each head with channel c + pairs; channels from 2 * pairs on are copied.
// vectors [rows, heads, head_dim], cos and sin float32 [rows, pairs] -> contiguous, same type.
Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin);

// What codes stand for: lowest + step * code.
struct CodeRanges {
  Tensor ids;        // int32 [rows], on the CPU; a row with a negative one reads as zeros
  Tensor table;      // [ids, 2, parts]: the lowest value and the step of each part of a row
  int64_t bits = 8;  // 2, 4 or 8
};

// float32 [rows, channels] -> the nearest codes, as uint8 [rows, channels * bits / 8] with the
// first channel in a byte's lowest bits.
Tensor quantize(const Tensor& rows, const CodeRanges& ranges);
Tensor dequantize(const Tensor& codes, const CodeRanges& ranges);

// One bit for each bool, the first in a byte's lowest. This waits for the device.
std::vector<uint8_t> pack_flags(const Tensor& flags);

// vectors [heads, tokens, head_dim] -> their lengths, float32 [heads, tokens].
Tensor norms(const Tensor& vectors);

// The standard deviation of a token's channels, once each is scaled to its range in the next block
// of `lag` tokens. A channel that is constant there counts as 0.
// vectors [heads, (blocks + 1) * lag, head_dim] -> float32 [heads, blocks, lag]
Tensor lag_spreads(const Tensor& vectors, int64_t lag);

}  // namespace kvbench::kernels

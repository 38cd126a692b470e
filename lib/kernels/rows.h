#pragma once

#include "kernels/tensor.h"

// Kernels that treat each row, or token, on its own.
namespace kvbench::kernels {

// Applies RoPE, pairing channel c with channel c + pairs. Channels from 2 * pairs on are copied.
// vectors [rows, heads, head_dim], cos and sin float32 [rows, pairs] -> contiguous, same type.
Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin);

// The parameters of a quantisation, in which a code stands for lowest + step * code.
struct CodeRanges {
  Tensor ids;        // int32 [rows] on the CPU, into `table`; a negative id reads as zeros
  Tensor table;      // [ids, 2, parts]: the lowest value and the step of each part of a row
  int64_t bits = 8;  // 2, 4 or 8
};

// float32 [rows, channels] -> the nearest codes, as uint8 [rows, channels * bits / 8] with the
// first channel in a byte's lowest bits.
Tensor quantize(const Tensor& rows, const CodeRanges& ranges);
Tensor dequantize(const Tensor& codes, const CodeRanges& ranges);

// target[to[i]] += rows[i], where `to` may repeat. The order of the additions is deterministic.
void add_rows(const Tensor& target, const Tensor& to, const Tensor& rows);

// Packs bools into bits, the first into a byte's lowest bit. This waits for the device.
std::vector<uint8_t> pack_flags(const Tensor& flags);

// Marks the `count` highest of float32 scores along the last dimension, or all if there are fewer.
// Ties favour the lower index, and NaN is highest. This does not wait for the device.
Tensor mark_best(const Tensor& scores, int64_t count);

// vectors [heads, tokens, head_dim] -> their L2 norms, float32 [heads, tokens].
Tensor norms(const Tensor& vectors);

// LagKV's score: the standard deviation of a token's channels, after each channel is min-max scaled
// by its range in the next block of `lag` tokens. A channel that is constant there counts as 0.
// vectors [heads, (blocks + 1) * lag, head_dim] -> float32 [heads, blocks, lag]
Tensor lag_spreads(const Tensor& vectors, int64_t lag);

}  // namespace kvbench::kernels

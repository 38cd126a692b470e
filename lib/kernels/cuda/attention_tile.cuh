#pragma once

#include "kernels/cuda/device.cuh"

namespace kvbench::kernels::cuda {

// Logits are in base 2. A finite stand-in for -infinity keeps differences from being NaN.
constexpr float kNoLogit = -1e30F;
constexpr float kLn2 = 0.693147180559945F;

struct QueryRow {
  const uint8_t* visible;
  int64_t index;  // into [tokens, query heads]; -1 past the head's last row
  int32_t position;
};

__device__ inline QueryRow query_row(const AttentionLaunch& launch, const HeadEntry& head,
                                     int64_t row) {
  if (row >= head.rows) return {nullptr, -1, -1};
  const TokenEntry token = launch.tokens[head.first_token + row / head.group];
  return {token.visible, token.row * launch.query_heads + head.first_query_head + row % head.group,
          launch.positions[token.row]};
}

// A block's shared memory: kRows queries, and 32 keys or values that all of them use. Each warp
// owns kOwn rows. Heads narrower than kWidth are padded with zeros.
template <int kWidth, int kRows>
struct SharedTile {
  static constexpr int kOwn = kRows / kWarps;
  static constexpr int kQuads = kWidth / 4;

  float4 queries[kRows][kQuads];
  float4 matrix[kChunkKeys][kQuads + 1];  // padded by one float4 to avoid bank conflicts
  float4 weights[kRows][kChunkKeys / 4];
  QueryRow rows[kRows];

  __device__ static SharedTile& get() { return *static_cast<SharedTile*>(shared_memory()); }

  __device__ float& weight(int row, int key) { return reinterpret_cast<float*>(weights[row])[key]; }

  // Loads this warp's rows, which no other warp reads.
  __device__ void load_rows(const AttentionLaunch& launch, const HeadEntry& head, int64_t first) {
    const int own = warp() * kOwn;
    if (lane() < kOwn) rows[own + lane()] = query_row(launch, head, first + own + lane());
    __syncwarp();
    const float scale = launch.scale / kLn2;
    for (int row = own; row < own + kOwn; ++row) {
      for (int c = lane(); c < kWidth; c += kLanes) {
        const bool exists = rows[row].index >= 0 && c < launch.head_dim;
        reinterpret_cast<float*>(queries[row])[c] =
            exists ? launch.queries[rows[row].index * launch.head_dim + c] * scale : 0;
      }
    }
    __syncwarp();
  }

  // Loads the head's keys or values from index `first` on. All threads take part.
  __device__ void load_matrix(const void* source, const HeadEntry& head, int head_dim,
                              int64_t first) {
    const int filled_quads = head_dim / 4;
    for (int item = static_cast<int>(threadIdx.x); item < kChunkKeys * kQuads; item += kThreads) {
      const int key = item / kQuads;
      const int quad = item % kQuads;
      float4 loaded{0, 0, 0, 0};
      if (first + key < head.length && quad < filled_quads) {
        const int64_t at = (head.start + first + key) * filled_quads + quad;
        loaded = head.bfloat16 != 0 ? widen(static_cast<const uint2*>(source)[at])
                                    : static_cast<const float4*>(source)[at];
      }
      matrix[key][quad] = loaded;
    }
  }

  // Bit i says whether this warp's row i sees this lane's key.
  __device__ unsigned rows_that_see(const HeadEntry& head, int64_t first, int64_t window) const {
    if (first + lane() >= head.length) return 0;
    const int64_t slot = head.start + first + lane();
    const int64_t position = head.positions[slot];
    unsigned seen = 0;
    for (int i = 0; i < kOwn; ++i) {
      const QueryRow& row = rows[warp() * kOwn + i];
      const int64_t distance = row.position - position;
      if (row.index < 0 || distance < 0 || (window > 0 && distance >= window)) continue;
      if (row.visible == nullptr || (row.visible[slot / 8] >> (slot % 8) & 1) != 0) seen |= 1U << i;
    }
    return seen;
  }

  // Computes the logits of this lane's key for this warp's rows. A masked key gets 2 * kNoLogit.
  __device__ void compute_logits(const HeadEntry& head, int64_t first, unsigned seen,
                                 float (&logits)[kOwn]) const {
    const bool is_biased = head.bias != nullptr && seen != 0;
    const float bias = is_biased ? head.bias[head.start + first + lane()] / kLn2 : 0;
    for (float& logit : logits) logit = bias;
#pragma unroll 4
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 key = matrix[lane()][quad];
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        logits[i] = add_dot(logits[i], queries[warp() * kOwn + i][quad], key);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if ((seen >> i & 1U) == 0) logits[i] = 2 * kNoLogit;
    }
  }

  // Adds the weighted values to this lane's channels: lane, lane + 32, and so on.
  __device__ void add_values(float (&outputs)[kOwn][kWidth / kLanes]) const {
#pragma unroll 1
    for (int key = 0; key < kChunkKeys; key += 4) {
      float4 own_weights[kOwn];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) own_weights[i] = weights[warp() * kOwn + i][key / 4];
#pragma unroll
      for (int part = 0; part < kWidth / kLanes; ++part) {
        const int c = part * kLanes + lane();
        const float4 values{number(key, c), number(key + 1, c), number(key + 2, c),
                            number(key + 3, c)};
#pragma unroll
        for (int i = 0; i < kOwn; ++i)
          outputs[i][part] = add_dot(outputs[i][part], own_weights[i], values);
      }
    }
  }

 private:
  __device__ float number(int key, int channel) const {
    return reinterpret_cast<const float*>(matrix[key])[channel];
  }

  __device__ static float add_dot(float sum, const float4& a, const float4& b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }

  __device__ static float4 widen(uint2 halves) {
    return {__uint_as_float(halves.x << 16U), __uint_as_float(halves.x & 0xffff0000U),
            __uint_as_float(halves.y << 16U), __uint_as_float(halves.y & 0xffff0000U)};
  }
};

}  // namespace kvbench::kernels::cuda

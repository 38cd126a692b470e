#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "kernels/cpu/decode.h"

// The unit of work of CPU attention, on raw pointers: a few query rows against one head.
namespace kvbench::kernels::cpu {

// One query head of one token.
struct TileRow {
  const float* query;
  float* output;
  float* log_sum_exp;
  float* entropy;       // may be null
  const bool* visible;  // one flag for each key of the head; null if all are visible
  int32_t position;
  int32_t member;    // which query head of its group
  float sink_logit;  // -infinity if the model has none
};

// Merges attention over further keys, whose output is `factor` * `values`, into a row's result.
inline void merge_into(const TileRow& row, float log_sum_exp, const float* values, int64_t stride,
                       float factor, int64_t head_dim) {
  const float larger = std::max(log_sum_exp, *row.log_sum_exp);
  const float old_share = std::exp(*row.log_sum_exp - larger);
  const float new_share = std::exp(log_sum_exp - larger);
  const float old_factor = old_share / (old_share + new_share);
  const float new_factor = factor * new_share / (old_share + new_share);
  float* __restrict output = row.output;
  for (int64_t c = 0; c < head_dim; ++c) {
    output[c] = output[c] * old_factor + values[c * stride] * new_factor;
  }
  *row.log_sum_exp = larger + std::log(old_share + new_share);
}

struct Tile {
  std::span<const TileRow> rows;  // at most TileShape::most_rows
  const void* keys;               // [keys, head_dim]
  const void* values;
  const int32_t* positions;
  int64_t begin;  // of the keys to read
  int64_t end;
  int64_t head_dim;  // a multiple of kHeadDimMultiple
  bool bfloat16;
  float scale;
  int64_t window;
  float* column_sums;  // [keys, group]; may be null
  int64_t group;
  const float* bias = nullptr;  // of each key's logits
  // If one of these is given, it stands in for `keys` or `values`, from the slot `start` on.
  const CodedRows* coded_keys = nullptr;
  const CodedRows* coded_values = nullptr;
  int64_t start = 0;

  [[nodiscard]] bool is_coded() const { return coded_keys != nullptr || coded_values != nullptr; }
};

constexpr int64_t kHeadDimMultiple = 16;

// The tile size that suits the instruction set chosen for this processor.
struct TileShape {
  int64_t lanes;
  int64_t most_rows;
};
TileShape tile_shape();

void attend_tile(const Tile& tile);

}  // namespace kvbench::kernels::cpu

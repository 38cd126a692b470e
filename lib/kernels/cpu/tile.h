#pragma once

#include <cstdint>
#include <span>

// The unit of work of CPU attention, on raw pointers: a few query rows against one head.
namespace kvbench::cpu {

// One query head of one token.
struct TileRow {
  const float* query;
  float* output;
  float* log_sum_exp;
  float* entropy;       // may be null
  const bool* visible;  // by key of the head; null for all
  int32_t position;
  int32_t member;  // which query head of its group
};

struct Tile {
  std::span<const TileRow> rows;  // at most TileShape::most_rows
  const void* keys;               // [length, head_dim]
  const void* values;
  const int32_t* positions;
  int64_t length;
  int64_t head_dim;  // a multiple of kHeadDimMultiple
  bool bfloat16;
  float scale;
  int64_t window;
  float* column_sums;  // [length, group]; may be null
  int64_t group;
};

constexpr int64_t kHeadDimMultiple = 16;

// What suits the vector instructions chosen for this processor.
struct TileShape {
  int64_t lanes;
  int64_t most_rows;
};
TileShape tile_shape();

void attend_tile(const Tile& tile);

}  // namespace kvbench::cpu

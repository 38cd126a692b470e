#pragma once

#include <cstdint>

#include "kernels/draw.h"
#include "kernels/row_move.h"

// The host's interface to the CUDA kernels. All pointers are device pointers, and no launch waits.
namespace kvbench::kernels::cuda {

using Stream = void*;

constexpr int kChunkKeys = 32;  // one for each lane of a warp
constexpr int kWideTileRows = 32;
constexpr int kNarrowTileRows = 8;
constexpr int kWidestHead = 256;
constexpr int kHeadDimMultiple = 4;
// A partial result holds a row's unnormalised output, and then its peak, total and weighted_log.
constexpr int kPartialExtras = 3;

struct TokenEntry {
  int64_t row;             // among the queries
  const uint8_t* visible;  // one bit for each slot; null for all
};

// One head of one cache, and its queries. Row r is query head r % group of token r / group.
struct HeadEntry {
  const void* keys;  // this and the next four start at slot 0
  const void* values;
  const int32_t* positions;
  const float* bias;  // may be null
  float* column_sums;
  int64_t start;
  int64_t length;
  int64_t first_token;
  int64_t rows;
  int32_t group;
  int32_t first_query_head;
  int32_t bfloat16;
};

// A thread block's share of a head: a tile of its rows, or a chunk of its keys.
struct BlockEntry {
  int64_t head;
  int64_t first;
};

struct AttentionLaunch {
  const TokenEntry* tokens;
  const HeadEntry* heads;
  const BlockEntry* tiles;
  const BlockEntry* chunks;  // of the heads that want column sums
  int64_t tile_count;
  int64_t chunk_count;
  int32_t tile_rows;
  int32_t splits;  // blocks that share a tile's keys

  const float* queries;
  const int32_t* positions;
  int32_t query_heads;
  int32_t head_dim;
  float scale;
  int64_t window;

  const float* sink_logits;  // [query heads]; may be null
  float* output;
  float* log_sum_exp;
  float* entropy;      // may be null
  float* partials;     // scratch [tiles, splits, tile_rows, head_dim + kPartialExtras]
  float* log2_totals;  // scratch like log_sum_exp, over this launch's keys alone
};
void launch_attention(const AttentionLaunch& launch, Stream stream);

void launch_moves(const RowMove* moves, int64_t count, Stream stream);

struct DrawLaunch {
  const float* logits;  // [rows, vocabulary]
  int64_t vocabulary;
  const int64_t* best;  // [rows]
  const Draw* draws;
  int64_t count;
  int64_t* tokens;  // one for each draw
};
void launch_draws(const DrawLaunch& launch, Stream stream);

// Rows [outer, inner, width] of float32 or bfloat16, with strides in elements.
struct StridedRows {
  const void* data;
  int64_t outer;
  int64_t inner;
  int64_t width;
  int64_t outer_stride;
  int64_t inner_stride;
  bool bfloat16;
};

struct RotateLaunch {
  StridedRows vectors;
  const float* cos;  // [outer, pairs]
  const float* sin;
  int64_t pairs;
  void* rotated;  // contiguous
};
void launch_rotate(const RotateLaunch& launch, Stream stream);

struct CodesLaunch {
  float* values;  // [rows, channels]
  uint8_t* codes;
  const int32_t* range_ids;
  const float* ranges;  // [ids, 2, parts]
  int64_t rows;
  int64_t channels;
  int64_t parts;
  int32_t bits;
};
void launch_quantize(const CodesLaunch& launch, Stream stream);
void launch_dequantize(const CodesLaunch& launch, Stream stream);

struct ScoreLaunch {
  StridedRows vectors;
  int64_t lag;  // for the spreads only
  float* scores;
};
void launch_norms(const ScoreLaunch& launch, Stream stream);
void launch_lag_spreads(const ScoreLaunch& launch, Stream stream);

}  // namespace kvbench::kernels::cuda

#pragma once

#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace kvbench::kernels {

// The filled slots of one head.
struct HeadSpan {
  int64_t start = 0;
  int64_t length = 0;
};

// Ragged keys and values: all heads in one buffer, each with its own length, in any order of
// position. Query head q reads head q / group, where group = query heads / heads.size().
struct KeyValues {
  // From keys and values [heads, tokens, head_dim] at positions [heads, tokens] or [tokens].
  static KeyValues dense(const Tensor& keys, const Tensor& values, const Tensor& positions);

  Tensor keys;       // [slots, head_dim], contiguous, float32 or bfloat16
  Tensor values;     // the same
  Tensor positions;  // int32 [slots]
  std::vector<HeadSpan> heads;
};

// A run of query rows, and the slots that it may see.
struct QueryRange {
  int64_t first_row = 0;
  int64_t rows = 0;
  Tensor visible{};  // from make_view; undefined for all
};

// From one bool for each slot, what the device's kernel reads: those flags, or one bit for each.
Tensor make_view(const Tensor& flags, at::Device device);

// What the caller promises about the keys' positions, so that a kernel can mask without them.
enum class KeyOrder : uint8_t {
  kAny,
  kEarlier,  // No key is later than any query.
  kLatest,   // Each head holds consecutive positions in order, and ends with the one reader's rows.
  kPrefill,  // The same, and the heads are dense and hold nothing but those rows.
};

// Readers of one cache, whose keys are then loaded once for all of them.
struct AttentionJob {
  KeyValues cache;
  std::vector<QueryRange> ranges;
  // If defined, float32 [slots, group]: gains each query head's weights, summed over the rows.
  Tensor column_sums{};
  KeyOrder order = KeyOrder::kAny;
  // In a recorded step, each head ends with `spare` slots, of which the first `step` + 1 are
  // filled. The others stand at a position that no query sees. `step` is int64 [1] on the device.
  int64_t spare = 0;
  Tensor step{};
};

// A query sees the keys at its own position and before.
struct Queries {
  Tensor vectors;    // float32 [rows, query heads, head_dim], contiguous
  Tensor positions;  // int32 [rows]
  float scale = 1;
  int64_t window = 0;  // if above 0, only that many positions
};

// Attention over the keys seen so far. With none, the output is 0 and the log-sum-exp -infinity.
struct Attention {
  explicit Attention(const Queries& queries, bool with_entropy = false);

  Tensor output;       // float32 [rows, query heads, head_dim]
  Tensor log_sum_exp;  // float32 [rows, query heads]; natural, scale included
  Tensor entropy;      // the same shape, in nats, if asked for
};

// Merges the jobs' keys into `state`. A row may appear once in a call. Column sums and entropy
// are those of the softmax over this call's keys alone. Memory is linear in the keys.
void attend(const Queries& queries, std::span<const AttentionJob> jobs, Attention& state);

}  // namespace kvbench::kernels

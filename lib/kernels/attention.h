#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace kvbench::kernels {

struct CodedRows;

// The filled slots of one head.
struct HeadSpan {
  int64_t start = 0;
  int64_t length = 0;
};

// A ragged KV cache. All heads share one buffer, each has its own length, and its entries may be in
// any order. Query head q reads head q / group, where group = query heads / heads.size().
struct KeyValues {
  // From keys and values [heads, tokens, head_dim] at positions [heads, tokens] or [tokens].
  static KeyValues dense(const Tensor& keys, const Tensor& values, const Tensor& positions);

  Tensor keys;       // [slots, head_dim], contiguous, float32 or bfloat16
  Tensor values;     // the same
  Tensor positions;  // int32 [slots]
  std::vector<HeadSpan> heads;
  Tensor bias{};  // float32 [slots], added to each entry's scaled logits; undefined for none
  // If one of these is given, it stands in for `keys` or `values`, which then has no rows.
  std::shared_ptr<const CodedRows> coded_keys{};
  std::shared_ptr<const CodedRows> coded_values{};
};

// Consecutive rows of the queries, usually one sequence's tokens, and the slots that they may see.
struct QueryRange {
  int64_t first_row = 0;
  int64_t rows = 0;
  Tensor visible{};  // from make_mask; if undefined, every slot is visible
};

// Turns one bool per slot into the mask that the device reads: bools on a CPU, bits on a GPU.
Tensor make_mask(const Tensor& flags, at::Device device);

// What the caller promises about the keys' positions, so that a kernel can mask without them.
enum class KeyOrder : uint8_t {
  kAny,
  kEarlier,  // No key is later than any query.
  kLatest,   // Each head holds consecutive positions in order, and ends with the queries' own.
  kPrefill,  // As kLatest, and the heads are dense and hold only the queries' own tokens.
};

// The pages that each query reads. Page p holds the positions from p * page_size up to the next.
struct PageChoice {
  Tensor flags;  // bool [heads, group or 1, rows, pages], contiguous, on the queries' device
  int64_t page_size = 1;
};

// One cache and the query ranges that attend to it. Its keys are loaded once for all of them.
struct AttentionCall {
  KeyValues cache;
  std::vector<QueryRange> ranges;
  // If defined, float32 [slots, group]. Each key's weights, summed over the rows, are added to it.
  Tensor column_sums{};
  KeyOrder order = KeyOrder::kAny;
  // A CUDA graph needs fixed shapes, so in one each head ends with `spare` reserved slots. Only the
  // first `step` + 1 are filled, and no query sees the others. `step` is int64 [1] on the device.
  int64_t spare = 0;
  Tensor step{};
  // If its flags are defined, there is one range with no mask, and each head holds consecutive
  // positions in order.
  PageChoice pages{};
};

// A query sees the keys at its own position and before.
struct Queries {
  Tensor vectors;    // float32 [rows, query heads, head_dim], contiguous
  Tensor positions;  // int32 [rows]
  float scale = 1;
  int64_t window = 0;  // the size of the sliding window; 0 for none
  // float32 [query heads], if the model has them. Each joins every softmax of its head as a key
  // whose value is 0, so the weights of the real keys sum to less than 1.
  Tensor sink_logits{};
};

// The result over the keys seen so far. With none, the output is 0, and the log-sum-exp is the sink
// logit or else -infinity.
struct Attention {
  explicit Attention(const Queries& queries, bool with_entropy = false);

  Tensor output;       // float32 [rows, query heads, head_dim]
  Tensor log_sum_exp;  // float32 [rows, query heads], of the scaled logits, in base e
  Tensor entropy;      // the same shape, in nats, if asked for
};

// Attends to the caches and merges the result into `state`, in memory linear in the keys. A row may
// be in only one range. Column sums and entropy come from the softmax over these caches and the
// sink logit alone.
void attend(const Queries& queries, std::span<const AttentionCall> calls, Attention& state);

}  // namespace kvbench::kernels

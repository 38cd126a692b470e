#pragma once

#include "kernels/attention.h"

namespace kvbench::kernels::aten {

// The fused operators need head_dim and all strides to be multiples of this.
constexpr int64_t kAlignment = 8;
// The most elements in one bias tensor or one block of logits.
constexpr int64_t kMostLogits = int64_t{1} << 28U;

// Query ranges that one ATen operator serves at once. They are adjacent and equally long. Either
// they all read one cache, or each reads a cache of its own and has no mask.
struct Bucket {
  std::vector<const AttentionCall*> calls;
  std::vector<const QueryRange*> ranges;

  // The first call stands for all, since they agree in key order, type and number of heads.
  [[nodiscard]] const AttentionCall& call() const { return *calls[0]; }
  [[nodiscard]] int64_t heads() const { return std::ssize(call().cache.heads); }
  [[nodiscard]] bool has_masks() const;
  // The heads of all caches, as slots of the tensor that joined() returns.
  [[nodiscard]] std::vector<HeadSpan> spans() const;
  [[nodiscard]] int64_t longest_head() const;
  // Concatenates the keys, values, positions or biases of all caches.
  [[nodiscard]] Tensor joined(Tensor KeyValues::* part) const;
  // [all rows, query heads, ...] -> a view [ranges, heads, rows of a range, group, ...]
  [[nodiscard]] Tensor rows_of(const Tensor& by_row) const;
};

// Whether all rows of a query range see the same keys, whatever their positions.
inline bool ignores_positions(const Queries& queries, const AttentionCall& call) {
  return call.order == KeyOrder::kEarlier && queries.window == 0;
}

// Leaves out empty query ranges and empty caches.
std::vector<Bucket> make_buckets(const Queries& queries, std::span<const AttentionCall> calls,
                                 bool wants_entropy);

// Attention over some of the keys, in the shape that Bucket::rows_of gives.
struct Partial {
  Tensor output;
  Tensor log_sum_exp;
};

}  // namespace kvbench::kernels::aten

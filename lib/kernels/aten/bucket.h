#pragma once

#include "kernels/attention.h"

namespace kvbench::kernels::aten {

// The fused operators take widths, and strides, in multiples of this.
constexpr int64_t kAlignment = 8;
// The most elements of one bias or one block of logits.
constexpr int64_t kMostLogits = int64_t{1} << 28U;

// Readers that one call of an operator serves. Their rows are consecutive, and equally many. Either
// all read one cache, or each reads a cache of its own and has no view.
struct Batch {
  std::vector<const AttentionJob*> jobs;
  std::vector<const QueryRange*> ranges;

  // What all jobs have in common.
  [[nodiscard]] const AttentionJob& job() const { return *jobs[0]; }
  [[nodiscard]] int64_t heads() const { return std::ssize(job().cache.heads); }
  [[nodiscard]] bool has_views() const;
  // The heads of all jobs, as they lie in what joined() gives.
  [[nodiscard]] std::vector<HeadSpan> spans() const;
  [[nodiscard]] int64_t longest_head() const;
  // The keys, values or positions of all jobs, one after another.
  [[nodiscard]] Tensor joined(Tensor KeyValues::* part) const;
  // The batch's part of a tensor [rows, query heads, ...], as a view [readers, heads, rows of a
  // reader, group, ...].
  [[nodiscard]] Tensor rows_of(const Tensor& by_row) const;
};

// Whether each row of a reader sees the same keys, whatever its position.
inline bool ignores_positions(const Queries& queries, const AttentionJob& job) {
  return job.order == KeyOrder::kEarlier && queries.window == 0;
}

// Leaves out readers that have no rows, and caches that have no keys.
std::vector<Batch> make_batches(const Queries& queries, std::span<const AttentionJob> jobs,
                                bool wants_entropy);

// Attention over some of the keys, in the shape that Batch::rows_of gives.
struct Partial {
  Tensor output;
  Tensor log_sum_exp;
};

}  // namespace kvbench::kernels::aten

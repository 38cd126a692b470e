#include "kernels/aten/bucket.h"

namespace kvbench::kernels::aten {
namespace {

// Caches that share a call are first copied into one buffer, and may be padded to the largest.
// Beyond this many slots, the copy costs more than a call for each.
constexpr int64_t kMostJoinedSlots = 65536;

int64_t longest_of(const std::vector<HeadSpan>& heads) {
  return std::ranges::max(heads, {}, &HeadSpan::length).length;
}

bool can_share_cache(const Queries& queries, const Batch& batch, bool wants_entropy) {
  const AttentionJob& job = batch.job();
  if (batch.jobs.size() > 1 || wants_entropy || job.column_sums.defined()) return false;
  const int64_t rows = batch.ranges[0]->rows;
  const int64_t bias_rows =
      rows > 1 && ignores_positions(queries, job) ? batch.heads() : rows * queries.vectors.size(1);
  return (std::ssize(batch.ranges) + 1) * bias_rows * batch.longest_head() <= kMostLogits;
}

bool can_join_caches(const Batch& batch, const AttentionJob& job) {
  const auto kind = [](const AttentionJob& one) {
    return std::tuple(one.ranges.size() == 1 && !one.ranges[0].visible.defined(), one.order,
                      one.cache.heads.size(), one.cache.keys.scalar_type(),
                      one.column_sums.defined(), one.step.unsafeGetTensorImpl());
  };
  int64_t slots = job.cache.keys.size(0);
  for (const AttentionJob* other : batch.jobs) slots = std::max(slots, other->cache.keys.size(0));
  return std::get<0>(kind(job)) && kind(job) == kind(batch.job()) &&
         job.order != KeyOrder::kPrefill &&
         slots * (std::ssize(batch.jobs) + 1) <= kMostJoinedSlots;
}

}  // namespace

bool Batch::has_views() const {
  return std::ranges::any_of(ranges, [](const QueryRange* one) { return one->visible.defined(); });
}

std::vector<HeadSpan> Batch::spans() const {
  std::vector<HeadSpan> all;
  int64_t offset = 0;
  for (const AttentionJob* one : jobs) {
    for (const HeadSpan& head : one->cache.heads) all.push_back({offset + head.start, head.length});
    offset += one->cache.keys.size(0);
  }
  return all;
}

int64_t Batch::longest_head() const { return longest_of(spans()); }

Tensor Batch::joined(Tensor KeyValues::* part) const {
  std::vector<Tensor> parts;
  parts.reserve(jobs.size());
  for (const AttentionJob* one : jobs) parts.push_back(one->cache.*part);
  return parts.size() == 1 ? parts[0] : at::cat(parts);
}

Tensor Batch::rows_of(const Tensor& by_row) const {
  const int64_t count = std::ssize(ranges);
  return by_row.narrow(0, ranges[0]->first_row, count * ranges[0]->rows)
      .unflatten(1, {heads(), -1})
      .unflatten(0, {count, -1})
      .transpose(1, 2);
}

std::vector<Batch> make_batches(const Queries& queries, std::span<const AttentionJob> jobs,
                                bool wants_entropy) {
  std::vector<Batch> batches;
  const auto fits_last = [&](const AttentionJob& job, const QueryRange& reader) {
    const Batch& batch = batches.back();
    const QueryRange& last = *batch.ranges.back();
    if (reader.rows != last.rows || reader.first_row != last.first_row + last.rows) return false;
    return batch.jobs.back() == &job ? can_share_cache(queries, batch, wants_entropy)
                                     : can_join_caches(batch, job);
  };
  for (const AttentionJob& job : jobs) {
    if (longest_of(job.cache.heads) == 0) continue;
    for (const QueryRange& reader : job.ranges) {
      if (reader.rows == 0) continue;
      Batch& batch =
          !batches.empty() && fits_last(job, reader) ? batches.back() : batches.emplace_back();
      if (batch.jobs.empty() || batch.jobs.back() != &job) batch.jobs.push_back(&job);
      batch.ranges.push_back(&reader);
    }
  }
  return batches;
}

}  // namespace kvbench::kernels::aten

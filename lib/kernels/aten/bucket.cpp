#include "kernels/aten/bucket.h"

namespace kvbench::kernels::aten {
namespace {

// Caches that share a bucket are copied into one buffer, and may be padded to the largest. Beyond
// this many slots, the copy costs more than running the operator once for each cache.
constexpr int64_t kMostJoinedSlots = 65536;

int64_t longest_of(const std::vector<HeadSpan>& heads) {
  return std::ranges::max(heads, {}, &HeadSpan::length).length;
}

bool can_share_cache(const Queries& queries, const Bucket& bucket, bool wants_entropy) {
  const AttentionCall& call = bucket.call();
  if (bucket.calls.size() > 1 || wants_entropy || call.column_sums.defined()) return false;
  const int64_t rows = bucket.ranges[0]->rows;
  const int64_t bias_rows = rows > 1 && ignores_positions(queries, call)
                                ? bucket.heads()
                                : rows * queries.vectors.size(1);
  return (std::ssize(bucket.ranges) + 1) * bias_rows * bucket.longest_head() <= kMostLogits;
}

bool can_join_caches(const Bucket& bucket, const AttentionCall& call) {
  const auto kind = [](const AttentionCall& one) {
    return std::tuple(one.ranges.size() == 1 && !one.ranges[0].visible.defined(), one.order,
                      one.cache.heads.size(), one.cache.keys.scalar_type(),
                      one.column_sums.defined(), one.cache.bias.defined(),
                      one.step.unsafeGetTensorImpl());
  };
  int64_t slots = call.cache.keys.size(0);
  for (const AttentionCall* other : bucket.calls)
    slots = std::max(slots, other->cache.keys.size(0));
  return std::get<0>(kind(call)) && kind(call) == kind(bucket.call()) &&
         call.order != KeyOrder::kPrefill &&
         slots * (std::ssize(bucket.calls) + 1) <= kMostJoinedSlots;
}

}  // namespace

bool Bucket::has_masks() const {
  return std::ranges::any_of(ranges, [](const QueryRange* one) { return one->visible.defined(); });
}

std::vector<HeadSpan> Bucket::spans() const {
  std::vector<HeadSpan> all;
  int64_t offset = 0;
  for (const AttentionCall* one : calls) {
    for (const HeadSpan& head : one->cache.heads) all.push_back({offset + head.start, head.length});
    offset += one->cache.keys.size(0);
  }
  return all;
}

int64_t Bucket::longest_head() const { return longest_of(spans()); }

Tensor Bucket::joined(Tensor KeyValues::* part) const {
  std::vector<Tensor> parts;
  parts.reserve(calls.size());
  for (const AttentionCall* one : calls) parts.push_back(one->cache.*part);
  return parts.size() == 1 ? parts[0] : at::cat(parts);
}

Tensor Bucket::rows_of(const Tensor& by_row) const {
  const int64_t count = std::ssize(ranges);
  return by_row.narrow(0, ranges[0]->first_row, count * ranges[0]->rows)
      .unflatten(1, {heads(), -1})
      .unflatten(0, {count, -1})
      .transpose(1, 2);
}

std::vector<Bucket> make_buckets(const Queries& queries, std::span<const AttentionCall> calls,
                                 bool wants_entropy) {
  std::vector<Bucket> buckets;
  const auto fits_last = [&](const AttentionCall& call, const QueryRange& range) {
    const Bucket& bucket = buckets.back();
    const QueryRange& last = *bucket.ranges.back();
    if (range.rows != last.rows || range.first_row != last.first_row + last.rows) return false;
    return bucket.calls.back() == &call ? can_share_cache(queries, bucket, wants_entropy)
                                        : can_join_caches(bucket, call);
  };
  for (const AttentionCall& call : calls) {
    if (longest_of(call.cache.heads) == 0) continue;
    for (const QueryRange& range : call.ranges) {
      if (range.rows == 0) continue;
      Bucket& bucket =
          !buckets.empty() && fits_last(call, range) ? buckets.back() : buckets.emplace_back();
      if (bucket.calls.empty() || bucket.calls.back() != &call) bucket.calls.push_back(&call);
      bucket.ranges.push_back(&range);
    }
  }
  return buckets;
}

}  // namespace kvbench::kernels::aten

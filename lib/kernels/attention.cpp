#include "kernels/attention.h"

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"

namespace kvbench {
namespace {

// The CPU kernel works on raw pointers, so nothing may reach it unchecked.
void check(const Queries& queries, const AttentionJob& job) {
  const KeyValues& cache = job.cache;
  const int64_t slots = cache.keys.size(0);
  const int64_t heads = std::ssize(cache.heads);
  TORCH_CHECK(queries.vectors.size(1) % heads == 0, "query heads must be a multiple of ", heads);
  TORCH_CHECK(cache.keys.is_contiguous() && cache.values.is_contiguous() &&
                  cache.positions.is_contiguous() && cache.positions.numel() == slots &&
                  cache.keys.sizes() == cache.values.sizes() &&
                  cache.keys.dtype() == cache.values.dtype() &&
                  cache.keys.size(1) == queries.vectors.size(2),
              "keys, values and positions do not fit the queries or each other");
  for (const HeadSpan& head : cache.heads) {
    TORCH_CHECK(head.start + head.length <= slots, "a head ends beyond slot ", slots);
  }
  for (const Reader& reader : job.readers) {
    TORCH_CHECK(reader.first_row + reader.rows <= queries.vectors.size(0), "too few query rows");
    TORCH_CHECK(!reader.visible.defined() ||
                    (reader.visible.is_contiguous() && reader.visible.numel() == slots),
                "a view needs one flag for each of ", slots, " slots");
  }
  TORCH_CHECK(!job.column_sums.defined() ||
                  (job.column_sums.is_contiguous() &&
                   job.column_sums.numel() == slots * (queries.vectors.size(1) / heads)),
              "column sums must be [slots, group]");
}

}  // namespace

KeyValues KeyValues::dense(const Tensor& keys, const Tensor& values, const Tensor& positions) {
  const int64_t tokens = keys.size(1);
  std::vector<HeadSpan> heads;
  heads.reserve(keys.size(0));
  for (int64_t head = 0; head < keys.size(0); ++head) heads.push_back({head * tokens, tokens});
  return {keys.contiguous().flatten(0, 1), values.contiguous().flatten(0, 1),
          positions.expand({keys.size(0), tokens}).contiguous().flatten(), heads};
}

Attention::Attention(const Queries& queries, bool with_entropy)
    : output(queries.vectors.new_zeros(queries.vectors.sizes())),
      log_sum_exp(output.new_full(output.sizes().slice(0, 2), -kInfinity)),
      entropy(with_entropy ? output.new_zeros(log_sum_exp.sizes()) : Tensor()) {}

void attend(const Queries& queries, std::span<const AttentionJob> jobs, Attention& state) {
  TORCH_CHECK(queries.vectors.is_contiguous() && queries.positions.is_contiguous() &&
                  queries.positions.numel() == queries.vectors.size(0),
              "queries must be contiguous, with one position for each row");
  for (const AttentionJob& job : jobs) check(queries, job);
#ifdef KVBENCH_HIGHWAY
  if (cpu::can_attend(queries)) {
    cpu::attend(queries, jobs, state);
    return;
  }
#endif
  reference::attend(queries, jobs, state);
}

}  // namespace kvbench

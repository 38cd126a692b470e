#include "kernels/reference/kernels.h"

namespace kvbench::reference {
namespace {

constexpr int64_t kBlockRows = 256;

// exp(exponent - base), and 0 where both are -infinity.
Tensor exp_relative(const Tensor& exponent, const Tensor& base) {
  return exponent.sub(base).exp().masked_fill(exponent.isneginf(), 0);
}

void attend_block(const Queries& queries, const AttentionJob& job, const Reader& block,
                  int64_t head, Attention& state) {
  const HeadSpan span = job.cache.heads[head];
  if (span.length == 0) return;
  const int64_t group = queries.vectors.size(1) / std::ssize(job.cache.heads);
  const auto slots_of = [&](const Tensor& all) { return all.narrow(0, span.start, span.length); };
  const auto rows_of = [&](const Tensor& all) {
    return all.narrow(0, block.first_row, block.rows).narrow(1, head * group, group);
  };

  const Tensor distance = queries.positions.narrow(0, block.first_row, block.rows)
                              .view({-1, 1, 1})
                              .sub(slots_of(job.cache.positions));
  Tensor seen = distance.ge(0);
  if (queries.window > 0) seen = seen.logical_and(distance.lt(queries.window));
  if (block.visible.defined()) seen = seen.logical_and(slots_of(block.visible.flatten()));

  // [rows, group, keys]
  const Tensor logits = rows_of(queries.vectors)
                            .matmul(slots_of(job.cache.keys).to(at::kFloat).t())
                            .mul(queries.scale)
                            .masked_fill(seen.logical_not(), -kInfinity);
  const Tensor log_sum_exp = logits.logsumexp(-1);
  const Tensor weights = exp_relative(logits, log_sum_exp.unsqueeze(-1));
  if (job.column_sums.defined()) slots_of(job.column_sums).add_(weights.sum(0).t());
  if (state.entropy.defined()) rows_of(state.entropy).copy_(weights.xlogy(weights).sum(-1).neg());

  const Tensor before = rows_of(state.log_sum_exp);
  const Tensor merged = before.logaddexp(log_sum_exp);
  const Tensor output = weights.matmul(slots_of(job.cache.values).to(at::kFloat));
  rows_of(state.output)
      .mul_(exp_relative(before, merged).unsqueeze(-1))
      .add_(output.mul(exp_relative(log_sum_exp, merged).unsqueeze(-1)));
  before.copy_(merged);
}

}  // namespace

void attend(const Queries& queries, std::span<const AttentionJob> jobs, Attention& state) {
  for (const AttentionJob& job : jobs) {
    for (const Reader& reader : job.readers) {
      for (int64_t done = 0; done < reader.rows; done += kBlockRows) {
        const Reader block{reader.first_row + done, std::min(kBlockRows, reader.rows - done),
                           reader.visible};
        for (int64_t head = 0; head < std::ssize(job.cache.heads); ++head) {
          attend_block(queries, job, block, head, state);
        }
      }
    }
  }
}

void copy_rows(const Tensor& source, Indices from, const Tensor& target, Indices to) {
  target.index_copy_(0, to_tensor(to, target.device()),
                     source.index_select(0, to_tensor(from, source.device())));
}

Tensor rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) {
  const int64_t pairs = cos.size(1);
  const Tensor exact = vectors.to(at::kFloat);
  const Tensor low = exact.narrow(2, 0, pairs);
  const Tensor high = exact.narrow(2, pairs, pairs);
  const Tensor cosines = cos.unsqueeze(1);
  const Tensor sines = sin.unsqueeze(1);
  return at::cat({low.mul(cosines).sub(high.mul(sines)), high.mul(cosines).add(low.mul(sines)),
                  exact.slice(2, 2 * pairs)},
                 2)
      .to(vectors.scalar_type());
}

Tensor dequantize(const PackedRows& packed) {
  const Tensor shifts = at::arange(0, 8, packed.bits, packed.codes.options());
  const Tensor codes =
      packed.codes.unsqueeze(-1).bitwise_right_shift(shifts).bitwise_and((1 << packed.bits) - 1);
  const int64_t parts = packed.ranges.size(2);
  // A first range of zeros serves every negative id.
  const Tensor table = at::cat({packed.ranges.new_zeros({1, 2, parts}), packed.ranges});
  const Tensor ids = packed.range_ids.to(table.device()).clamp_min(-1).add(1);
  const Tensor ranges = table.index_select(0, ids).to(at::kFloat).unsqueeze(-1);
  const Tensor by_part = codes.flatten(1).unflatten(1, {parts, -1});
  return by_part.mul(ranges.select(1, 1)).add(ranges.select(1, 0)).flatten(1);
}

}  // namespace kvbench::reference

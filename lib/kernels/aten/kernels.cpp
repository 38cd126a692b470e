#include "kernels/aten/kernels.h"

#include <ATen/ops/logaddexp.h>

#include "kernels/aten/operators.h"

namespace kvbench::kernels::aten {
namespace {

// merge_attention in a third of the launches, and in one pass over the output.
void merge(const Tensor& output, Tensor log_sum_exp, const Partial& part, bool has_empty_rows) {
  const Tensor share = part.log_sum_exp.sub(log_sum_exp).sigmoid_();
  // The share is NaN in a row that has seen no key in either part.
  if (has_empty_rows) share.nan_to_num_(0);
  output.lerp_(part.output.to(at::kFloat), share.unsqueeze(-1));
  at::logaddexp_out(log_sum_exp, log_sum_exp, part.log_sum_exp);
}

void attend_with_bias(const Queries& queries, const Bucket& bucket, const Attention& state) {
  const PaddedBucket padded(queries, bucket);
  const Tensor keys = padded.by_head(bucket.joined(&KeyValues::keys));
  const Tensor values = padded.by_head(bucket.joined(&KeyValues::values));
  for (const Block& block : padded.blocks()) {
    const auto rows_of = [&](const Tensor& all) { return block.rows_of(bucket.rows_of(all)); };
    const Partial part =
        efficient_attention(rows_of(queries.vectors), block.keys_of(keys), block.keys_of(values),
                            padded.excluded(block), padded.bias(block), queries.scale);
    merge(rows_of(state.output), rows_of(state.log_sum_exp), part, /*has_empty_rows=*/true);
  }
}

// No fused operator returns the attention weights, so GEMMs compute them, a block of rows at a
// time. Here each query range has a cache of its own.
void measure_weights(const Queries& queries, const Bucket& bucket, bool wants_sums,
                     const Tensor& entropy) {
  const PaddedBucket padded(queries, bucket);
  const Tensor keys = padded.by_head(bucket.joined(&KeyValues::keys)).to(at::kFloat);
  const Tensor vectors = bucket.rows_of(queries.vectors);
  const Tensor sums = keys.new_zeros({keys.size(0), keys.size(1), keys.size(2), vectors.size(3)});
  for (const Block& block : padded.blocks()) {
    const Tensor excluded = padded.excluded(block).unsqueeze(3);
    // [ranges, heads, rows, group, keys]
    Tensor logits = block.rows_of(vectors)
                        .mul(queries.scale)
                        .flatten(2, 3)
                        .matmul(block.keys_of(keys).mT())
                        .unflatten(2, {block.rows, -1})
                        .masked_fill_(excluded, -kInfinity);
    if (const Tensor bias = padded.bias(block); bias.defined()) logits.add_(bias.unsqueeze(3));
    const Tensor& sinks = queries.sink_logits;
    const Tensor keys_share =
        sinks.defined() ? logits.logsumexp(4).sub(sinks.view({keys.size(1), 1, -1})).sigmoid()
                        : Tensor();
    // The fill clears the NaN of a row that sees no key.
    const Tensor weights = std::exchange(logits, {}).softmax(4).masked_fill_(excluded, 0);
    if (entropy.defined()) {
      block.rows_of(bucket.rows_of(entropy)).copy_(weights.xlogy(weights).sum(4).neg());
    }
    if (sinks.defined()) weights.mul_(keys_share.unsqueeze(4));
    if (wants_sums) block.keys_of(sums).add_(weights.sum(2).mT());
  }
  if (wants_sums) padded.add_column_sums(sums);
}

}  // namespace

// The choice of operator does not depend on whether column sums or entropy are wanted, so a cell
// that wants them cannot change the rounding of the other cells.
void AtenKernels::attend(const Queries& queries, std::span<const AttentionCall> calls,
                         Attention& state) const {
  for (const Bucket& bucket : make_buckets(queries, calls, state.entropy.defined())) {
    bool wants_sums = bucket.call().column_sums.defined();
    if (suits_flash(queries, bucket)) {
      const Partial part = flash_attention(queries, bucket);
      merge(bucket.rows_of(state.output), bucket.rows_of(state.log_sum_exp), part,
            flash_has_empty_rows(bucket));
      if (wants_sums && suits_flash_sums(queries, bucket)) {
        add_flash_sums(queries, bucket, part);
        wants_sums = false;
      }
    } else {
      attend_with_bias(queries, bucket, state);
    }
    if (wants_sums || state.entropy.defined()) {
      measure_weights(queries, bucket, wants_sums, state.entropy);
    }
  }
}

}  // namespace kvbench::kernels::aten

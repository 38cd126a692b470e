#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/add.h>

#include "kernels/aten/operators.h"

namespace kvbench::kernels::aten {
namespace {

constexpr int64_t kWidestHead = 256;

// The operator takes a sliding window as the numbers of keys before and after a query's own.
struct Window {
  explicit Window(int64_t positions) {
    if (positions == 0) return;
    before = positions - 1;
    after = 0;
  }

  std::optional<int64_t> before;
  std::optional<int64_t> after;
};

// All [tokens, heads, width] -> the output, and the log-sum-exp [heads, tokens].
Partial causal_flash(const Queries& queries, const Tensor& vectors, const Tensor& keys,
                     const Tensor& values) {
  const int64_t tokens = vectors.size(0);
  const Window window(queries.window);
  const auto result = at::_flash_attention_forward(
      vectors.unsqueeze(0), keys.unsqueeze(0), values.unsqueeze(0), std::nullopt, std::nullopt,
      tokens, tokens, /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false,
      queries.scale, window.before, window.after);
  return {std::get<0>(result).squeeze(0), std::get<1>(result).squeeze(0)};
}

// The model made the queries in bfloat16, so nothing is lost.
Tensor prefill_queries(const Queries& queries, const Bucket& bucket) {
  const QueryRange& range = *bucket.ranges[0];
  return queries.vectors.narrow(0, range.first_row, range.rows).to(at::kBFloat16);
}

// [slots, width] of a prefill -> [tokens, heads, width]
Tensor by_token(const Bucket& bucket, const Tensor& by_slot) {
  return by_slot.unflatten(0, {bucket.heads(), -1}).transpose(0, 1).contiguous();
}

Partial prefill(const Queries& queries, const Bucket& bucket) {
  const KeyValues& cache = bucket.call().cache;
  const auto [output, log_sum_exp] =
      causal_flash(queries, prefill_queries(queries, bucket), by_token(bucket, cache.keys),
                   by_token(bucket, cache.values));
  const auto by_head = [&](const Tensor& by_row) {
    return by_row.unflatten(1, {bucket.heads(), -1}).transpose(0, 1).unsqueeze(0);
  };
  return {by_head(output), by_head(log_sum_exp.t())};
}

// Each head of each cache is one sequence with a single KV head, so none needs padding.
Partial ragged(const Queries& queries, const Bucket& bucket) {
  const Tensor keys = bucket.joined(&KeyValues::keys).unsqueeze(1);
  const Tensor values = bucket.joined(&KeyValues::values).unsqueeze(1);
  // Query ranges on one cache all see the same keys, so their rows are joined into one sequence.
  const bool joins_rows = bucket.calls.size() < bucket.ranges.size();
  const auto arranged = [&](const Tensor& rows) {
    return joins_rows ? rows.transpose(0, 1) : rows;
  };
  const Tensor vectors = arranged(bucket.rows_of(queries.vectors))
                             .to(at::kBFloat16, false, /*copy=*/true, at::MemoryFormat::Contiguous);

  const std::vector<HeadSpan> spans = bucket.spans();
  const int64_t count = std::ssize(spans);
  const int64_t rows = vectors.size(0) * vectors.size(1) * vectors.size(2) / count;
  std::vector<int32_t> table(3 * (count + 1));
  for (int64_t i = 0; i <= count; ++i) {
    table[i] = i * rows;
    table[count + 1 + i] = i < count ? spans[i].start : keys.size(0);
  }
  for (int64_t i = 0; i < count; ++i) {
    const AttentionCall& call = *bucket.calls[i / bucket.heads()];
    table[2 * (count + 1) + i] = spans[i].length - (call.step.defined() ? call.spare - 1 : 0);
  }
  const Tensor sent = to_tensor(table, keys.device()).view({3, -1});
  Tensor lengths = sent[2].narrow(0, 0, count);
  if (const Tensor& step = bucket.call().step; step.defined()) {
    Tensor filled = at::empty_like(lengths);
    lengths = at::add_out(filled, lengths, step);
  }

  // With fewer queries than keys, this operator aligns its causal mask to the last key.
  const Window window(queries.window);
  const auto result = at::_flash_attention_forward(
      vectors.flatten(0, 2), keys, values, sent[0], sent[1], rows, bucket.longest_head(),
      /*dropout_p=*/0, /*is_causal=*/bucket.call().order == KeyOrder::kLatest,
      /*return_debug_mask=*/false, queries.scale, window.before, window.after, lengths);
  // The log-sum-exp comes as [group, all rows], and is +infinity for an empty head.
  const Tensor log_sum_exp = std::get<1>(result).t().reshape(vectors.sizes().slice(0, 4));
  if (flash_has_empty_rows(bucket)) log_sum_exp.masked_fill_(log_sum_exp.isposinf(), -kInfinity);
  return {arranged(std::get<0>(result).reshape(vectors.sizes())), arranged(log_sum_exp)};
}

}  // namespace

bool suits_flash(const Queries& queries, const Bucket& bucket) {
  const AttentionCall& call = bucket.call();
  const int64_t width = queries.vectors.size(2);
  const bool masks_by_index = ignores_positions(queries, call) || call.order == KeyOrder::kLatest ||
                              call.order == KeyOrder::kPrefill;
  return masks_by_index && !bucket.has_masks() && !call.cache.bias.defined() &&
         call.cache.keys.scalar_type() == at::kBFloat16 && width % kAlignment == 0 &&
         width <= kWidestHead;
}

Partial flash_attention(const Queries& queries, const Bucket& bucket) {
  return bucket.call().order == KeyOrder::kPrefill ? prefill(queries, bucket)
                                                   : ragged(queries, bucket);
}

bool flash_has_empty_rows(const Bucket& bucket) {
  const int64_t least = bucket.call().order == KeyOrder::kLatest ? bucket.ranges[0]->rows : 1;
  return std::ranges::min(bucket.spans(), {}, &HeadSpan::length).length < least;
}

bool suits_flash_sums(const Queries& queries, const Bucket& bucket) {
  return suits_flash(queries, bucket) && bucket.call().order == KeyOrder::kPrefill &&
         queries.vectors.size(2) + kAlignment <= kWidestHead;
}

// A key's column sum is the sum of exp(scale * q.k - log_sum_exp) over the later queries. Its
// logarithm is the log-sum-exp of a second attention, with keys and queries swapped and time
// reversed. Each query's log_sum_exp enters the dot product through three extra bfloat16 channels,
// which together are as precise as float32. A sliding window is the same in both directions.
void add_flash_sums(const Queries& queries, const Bucket& bucket, const Partial& attention) {
  const Tensor vectors = prefill_queries(queries, bucket);
  const Tensor normalisers = vectors.new_zeros({vectors.size(0), vectors.size(1), kAlignment});
  Tensor rest = attention.log_sum_exp[0].transpose(0, 1).flatten(1);
  if (queries.sink_logits.defined()) rest = rest.logaddexp(queries.sink_logits);
  rest = rest.div(-queries.scale);
  for (int64_t channel = 0; channel < 2; ++channel) {
    rest = rest.sub(normalisers.select(2, channel).copy_(rest));
  }
  normalisers.select(2, 2).copy_(rest);
  const Tensor keys = bucket.call()
                          .cache.keys.unflatten(0, {bucket.heads(), -1})
                          .transpose(0, 1)
                          .unsqueeze(2)
                          .expand({-1, -1, vectors.size(1) / bucket.heads(), -1})
                          .flatten(1, 2);
  const Tensor as_queries = at::cat({keys, normalisers.new_ones(normalisers.sizes())}, 2).flip(0);
  const Tensor as_keys = at::cat({vectors, normalisers}, 2).flip(0);
  const Tensor sums = causal_flash(queries, as_queries, as_keys, as_keys).log_sum_exp.flip(1).exp();
  bucket.call()
      .column_sums.view({bucket.heads(), vectors.size(0), -1})
      .add_(sums.unflatten(0, {bucket.heads(), -1}).mT());
}

}  // namespace kvbench::kernels::aten

#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/threshold.h>

#include "kernels/aten/operators.h"

namespace kvbench::kernels::aten {
namespace {

// The bias of a masked key. With -infinity, a row that sees nothing would get a log-sum-exp of 0,
// which could not be told from a real one.
constexpr double kMasked = -0x1p22;
// The operator gives each block of 64 rows of a head to one multiprocessor. A few rows would leave
// most of the GPU idle, so their keys are split in multiples of kSplitKeys, as in flash decoding.
constexpr int64_t kMostSplitRows = 1024;
constexpr int64_t kSplitKeys = 512;
constexpr int64_t kMostSplits = 64;

// Pads the last dimension with zeros to a multiple of kAlignment.
Tensor aligned(const Tensor& tensor) {
  const int64_t missing = (kAlignment - tensor.size(-1) % kAlignment) % kAlignment;
  return missing == 0 ? tensor : at::constant_pad_nd(tensor, {0, missing});
}

// All are [batch or 1, heads, rows or keys, ...], as are the results.
Partial run_operator(const Tensor& rows, const Tensor& keys, const Tensor& values,
                     const Tensor& bias, double scale) {
  const int64_t batch = std::max(rows.size(0), keys.size(0));
  const auto by_token = [&](const Tensor& by_head) {
    return by_head.expand({batch, -1, -1, -1}).transpose(1, 2);
  };
  const auto result = at::_efficient_attention_forward(
      by_token(rows), by_token(keys), by_token(values), bias.expand({batch, -1, rows.size(2), -1}),
      std::nullopt, std::nullopt, std::nullopt, std::nullopt, /*dropout_p=*/0,
      /*custom_mask_type=*/0, /*compute_log_sumexp=*/true, scale);
  // The operator pads the log-sum-exp to a multiple of 32 rows.
  return {std::get<0>(result).transpose(1, 2), std::get<1>(result).narrow(2, 0, rows.size(2))};
}

// The same for a batch size of 1. It splits the keys over the batch dimension and merges the parts.
Partial run_split(const Tensor& rows, const Tensor& keys, const Tensor& values, const Tensor& bias,
                  double scale) {
  const int64_t size = kSplitKeys * (1 + (keys.size(2) - 1) / (kSplitKeys * kMostSplits));
  const int64_t whole = keys.size(2) / size * size;
  const auto split = [&](const Tensor& tensor, int64_t dim) {
    return tensor.narrow(dim, 0, whole).unflatten(dim, {-1, size}).movedim(dim, 0).squeeze(1);
  };
  Partial parts = run_operator(rows, split(keys, 2), split(values, 2), split(bias, 3), scale);
  if (whole < keys.size(2)) {
    const Partial rest = run_operator(rows, keys.slice(2, whole), values.slice(2, whole),
                                      bias.slice(3, whole), scale);
    parts = {at::cat({parts.output, rest.output}), at::cat({parts.log_sum_exp, rest.log_sum_exp})};
  }
  // On a GPU, logsumexp takes several launches, and logcumsumexp takes one.
  return {parts.output.mul(parts.log_sum_exp.softmax(0).unsqueeze(3)).sum(0, /*keepdim=*/true),
          parts.log_sum_exp.logcumsumexp(0).slice(0, -1)};
}

}  // namespace

Partial efficient_attention(const Tensor& vectors, const Tensor& keys, const Tensor& values,
                            const Tensor& excluded, const Tensor& key_bias, double scale) {
  // Ranges of one row each that share their keys are treated as the rows of a single range.
  if (vectors.size(2) == 1 && keys.size(0) < vectors.size(0)) {
    const auto [output, log_sum_exp] = efficient_attention(
        vectors.transpose(0, 2), keys, values, excluded.transpose(0, 2), key_bias, scale);
    return {output.transpose(0, 2), log_sum_exp.transpose(0, 2)};
  }
  // The operator has no grouped-query attention, so the query heads of a group become rows too.
  const int64_t group = vectors.size(3);
  const Tensor rows =
      aligned(vectors.to(keys.scalar_type(), false, /*copy=*/true, at::MemoryFormat::Contiguous)
                  .flatten(2, 3));
  // Each row of the bias must start at an aligned address.
  const int64_t length = excluded.size(3);
  const Tensor bias =
      rows.new_zeros({excluded.size(0), excluded.size(1), excluded.size(2) == 1 ? 1 : rows.size(2),
                      (length + kAlignment - 1) / kAlignment * kAlignment})
          .narrow(3, 0, length);
  if (key_bias.defined()) bias.copy_(key_bias);
  bias.unflatten(2, {excluded.size(2), -1}).masked_fill_(excluded.unsqueeze(3), kMasked);
  const bool splits =
      rows.size(0) == 1 && rows.size(2) <= kMostSplitRows && length >= 2 * kSplitKeys;
  const auto [output, log_sum_exp] =
      (splits ? run_split : run_operator)(rows, aligned(keys), aligned(values), bias, scale);
  return {output.narrow(3, 0, vectors.size(4)).unflatten(2, {-1, group}),
          at::threshold(log_sum_exp, kMasked / 2, -kInfinity).unflatten(2, {-1, group})};
}

}  // namespace kvbench::kernels::aten

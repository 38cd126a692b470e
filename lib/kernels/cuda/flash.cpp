// A bfloat16 prefill on ATen's flash attention, which uses the tensor cores.
#include <ATen/ops/_flash_attention_forward.h>

#include "kernels/cuda/kernels.h"
#include "kernels/reference/kernels.h"

namespace kvbench::cuda {
namespace {

// Flash attention takes widths in multiples of this.
constexpr int64_t kWidthStep = 8;

// All [tokens, heads, width] -> the output, and the log-sum-exp [heads, tokens]. There are as many
// queries as keys, so it does not matter to which end the mask is aligned.
std::pair<Tensor, Tensor> causal_flash(const Tensor& queries, const Tensor& keys,
                                       const Tensor& values, double scale) {
  const int64_t tokens = queries.size(0);
  const auto result = at::_flash_attention_forward(
      queries.unsqueeze(0), keys.unsqueeze(0), values.unsqueeze(0), std::nullopt, std::nullopt,
      tokens, tokens, /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false, scale);
  return {std::get<0>(result).squeeze(0), std::get<1>(result).squeeze(0)};
}

// A column sum, of exp(scale * q.k - log_sum_exp) over the later queries, is itself the
// exponential of a log-sum-exp, in which keys ask and time runs backwards. Three more channels
// carry each row's normaliser with float32's precision. -> [query heads, tokens]
Tensor column_sums(const Tensor& queries, const Tensor& keys, const Tensor& log_sum_exp,
                   double scale) {
  const Tensor normalisers = queries.new_zeros({queries.size(0), queries.size(1), kWidthStep});
  Tensor rest = log_sum_exp.t().div(-scale);
  for (int64_t channel = 0; channel < 3; ++channel) {
    rest = rest.sub(normalisers.select(2, channel).copy_(rest));
  }
  const Tensor by_query_head =
      keys.unsqueeze(2).expand({-1, -1, queries.size(1) / keys.size(1), -1}).flatten(1, 2);
  const Tensor asking = at::cat({by_query_head, normalisers.new_ones(normalisers.sizes())}, 2);
  const Tensor asked = at::cat({queries, normalisers}, 2).flip(0);
  return causal_flash(asking.flip(0), asked, asked, scale).second.flip(1).exp();
}

}  // namespace

bool suits_flash(const Queries& queries, const AttentionJob& job, const Attention& state) {
  const int64_t width = queries.vectors.size(2) + (job.column_sums.defined() ? kWidthStep : 0);
  return job.is_prefill && job.cache.keys.scalar_type() == at::kBFloat16 && queries.window == 0 &&
         !state.entropy.defined() && width % kWidthStep == 0 && width <= kWidestHead;
}

void attend_with_flash(const Queries& queries, const AttentionJob& job, Attention& state) {
  const int64_t heads = std::ssize(job.cache.heads);
  const auto by_token = [&](const Tensor& by_slot) {
    return by_slot.unflatten(0, {heads, -1}).transpose(0, 1).contiguous();
  };
  // The model made them in bfloat16, so nothing is lost.
  const Tensor vectors = queries.vectors.to(at::kBFloat16);
  const Tensor keys = by_token(job.cache.keys);
  const auto [output, log_sum_exp] =
      causal_flash(vectors, keys, by_token(job.cache.values), queries.scale);
  reference::merge(state.output, state.log_sum_exp, output, log_sum_exp.t());
  if (!job.column_sums.defined()) return;
  const Tensor sums = column_sums(vectors, keys, log_sum_exp, queries.scale);
  job.column_sums.view({heads, vectors.size(0), -1}).add_(sums.unflatten(0, {heads, -1}).mT());
}

}  // namespace kvbench::cuda

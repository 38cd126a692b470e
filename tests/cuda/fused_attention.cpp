#include "cuda/fused_attention.h"

namespace kvbench::kernels {
namespace {

// The kernels load 16 bytes at a time.
void require_aligned(const Tensor& tensor, const char* name, bool also_single_rows) {
  const int64_t step = 16 / tensor.element_size();
  TORCH_CHECK(tensor.stride(-1) == 1 && reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 16 == 0,
              name, " is not correctly aligned");
  for (int64_t dim = 0; dim + 1 < tensor.dim(); ++dim) {
    TORCH_CHECK(tensor.stride(dim) % step == 0 || (tensor.size(dim) == 1 && !also_single_rows),
                name, " is not correctly aligned in dimension ", dim);
  }
}

// [..., tokens, heads, width] and a bias [..., heads, queries, keys]. A row that sees no key gets
// the output 0, and `empty_sum` as its log-sum-exp [..., heads, queries].
std::pair<Tensor, Tensor> attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& bias, double scale, double empty_sum) {
  const auto by_head = [&](const Tensor& rows) {
    return rows.to(at::kFloat)
        .repeat_interleave(query.size(-2) / rows.size(-2), -2)
        .transpose(-3, -2);
  };
  const Tensor logits = by_head(query).matmul(by_head(key).mT()).mul(scale).add(bias);
  const Tensor sums = logits.logsumexp(-1);
  const Tensor is_empty = sums.isneginf();
  const Tensor weights = logits.softmax(-1).masked_fill(is_empty.unsqueeze(-1), 0);
  const Tensor output = weights.to(query.scalar_type()).to(at::kFloat).matmul(by_head(value));
  return {output.transpose(-3, -2).to(query.scalar_type()).contiguous(),
          sums.masked_fill(is_empty, empty_sum)};
}

}  // namespace

std::pair<Tensor, Tensor> imitate_flash(const Arguments& argument) {
  const auto rows = [&](const char* name) {
    Tensor tensor = argument(name).toTensor();
    TORCH_CHECK(tensor.scalar_type() == at::kBFloat16, "FlashAttention only supports 16-bit types");
    TORCH_CHECK(tensor.size(-1) % 8 == 0 && tensor.size(-1) <= 256, "unsupported width of heads");
    require_aligned(tensor, name, false);
    return tensor;
  };
  const Tensor query = rows("query");
  const Tensor key = rows("key");
  const Tensor value = rows("value");
  const auto sequence = [&](const Tensor& own_query, const Tensor& own_key,
                            const Tensor& own_value) {
    const int64_t keys = own_key.size(-3);
    // The last query stands at the last key.
    const Tensor behind =
        at::arange(keys - own_query.size(-3), keys).unsqueeze(1).sub(at::arange(keys));
    const int64_t left = argument("window_size_left").toOptional<int64_t>().value_or(keys);
    const int64_t right =
        argument("is_causal").toBool()
            ? 0
            : argument("window_size_right").toOptional<int64_t>().value_or(INT32_MAX);
    const Tensor bias = at::zeros(behind.sizes())
                            .masked_fill(behind.gt(left).logical_or(behind.lt(-right)), -kInfinity);
    return attention(own_query, own_key, own_value, bias, argument("scale").toDouble(), kInfinity);
  };
  if (argument("cum_seq_q").isNone()) {
    TORCH_CHECK(query.dim() == 4 && argument("seqused_k").isNone());
    return sequence(query, key, value);
  }

  const auto list = [&](const char* name) {
    const Tensor tensor = argument(name).toTensor();
    TORCH_CHECK(tensor.scalar_type() == at::kInt && tensor.dim() == 1 && tensor.is_contiguous(),
                name, " must be contiguous int32");
    return to_vector<int64_t>(tensor);
  };
  const std::vector<int64_t> query_starts = list("cum_seq_q");
  const std::vector<int64_t> key_starts = list("cum_seq_k");
  const std::vector<int64_t> used = list("seqused_k");
  TORCH_CHECK(query.dim() == 3 && query_starts.size() == used.size() + 1 &&
              key_starts.size() == used.size() + 1);
  const Tensor output = at::empty_like(query).fill_(NAN);
  const Tensor sums = at::full({query.size(1), query.size(0)}, NAN);
  for (size_t i = 0; i < used.size(); ++i) {
    const int64_t count = query_starts[i + 1] - query_starts[i];
    if (count == 0) continue;
    TORCH_CHECK(count <= argument("max_q").toInt() && used[i] <= argument("max_k").toInt() &&
                key_starts[i] + used[i] <= key_starts[i + 1]);
    const auto [own_output, own_sums] =
        sequence(query.narrow(0, query_starts[i], count), key.narrow(0, key_starts[i], used[i]),
                 value.narrow(0, key_starts[i], used[i]));
    output.narrow(0, query_starts[i], count).copy_(own_output);
    sums.narrow(1, query_starts[i], count).copy_(own_sums);
  }
  return {output, sums};
}

std::pair<Tensor, Tensor> imitate_efficient(const Arguments& argument) {
  const Tensor query = argument("query").toTensor();
  const Tensor key = argument("key").toTensor();
  const Tensor value = argument("value").toTensor();
  const Tensor bias = argument("bias").toTensor();
  TORCH_CHECK(argument("cu_seqlens_q").isNone() && argument("custom_mask_type").toInt() == 0 &&
                  argument("compute_log_sumexp").toBool(),
              "the stand-in does not imitate this form");
  TORCH_CHECK(query.size(2) == key.size(2), "grouped heads are refused");
  TORCH_CHECK(query.dim() == 4 && query.size(0) == key.size(0) && key.sizes() == value.sizes());
  TORCH_CHECK(
      bias.sizes() == at::IntArrayRef({query.size(0), query.size(2), query.size(1), key.size(1)}),
      "attn_bias: wrong shape");
  for (const Tensor& tensor : {key, value, bias}) TORCH_CHECK(tensor.dtype() == query.dtype());
  for (const Tensor& tensor : {query, key, value}) require_aligned(tensor, "an input", true);
  require_aligned(bias, "attn_bias", false);
  const auto [output, sums] = attention(query, key, value, bias, argument("scale").toDouble(), 0);
  const Tensor padded =
      sums.new_full({sums.size(0), sums.size(1), (sums.size(2) + 31) / 32 * 32}, kInfinity);
  padded.narrow(2, 0, sums.size(2)).copy_(sums);
  return {output, padded};
}

}  // namespace kvbench::kernels

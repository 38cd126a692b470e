#include "kernels/attention.h"

#include "kernels/kernels.h"

namespace kvbench::kernels {
namespace {

bool has_codes(const AttentionCall& call) {
  return call.cache.coded_keys || call.cache.coded_values;
}

std::vector<AttentionCall> with_restored_rows(std::span<const AttentionCall> calls) {
  std::vector<AttentionCall> plain(calls.begin(), calls.end());
  for (AttentionCall& call : plain) {
    KeyValues& cache = call.cache;
    if (cache.coded_keys) cache.keys = restore(*std::exchange(cache.coded_keys, nullptr));
    if (cache.coded_values) cache.values = restore(*std::exchange(cache.coded_values, nullptr));
  }
  return plain;
}

bool has_shape(const Tensor& rows, const CodedRows* coded, int64_t slots, int64_t width) {
  if (coded == nullptr)
    return rows.is_contiguous() && rows.size(0) == slots && rows.size(1) == width;
  return coded->codes.is_contiguous() && coded->codes.size(0) == slots &&
         coded->exact.is_contiguous() && coded->exact.size(1) == width;
}

// The kernels work on raw pointers, so nothing may reach them unchecked.
void check(const Queries& queries, const AttentionCall& call) {
  const KeyValues& cache = call.cache;
  const at::Device device = queries.vectors.device();
  const int64_t slots = cache.positions.numel();
  const int64_t heads = std::ssize(cache.heads);
  const int64_t width = queries.vectors.size(2);
  TORCH_CHECK(queries.vectors.size(1) % heads == 0, "query heads must be a multiple of ", heads);
  TORCH_CHECK(has_shape(cache.keys, cache.coded_keys.get(), slots, width) &&
                  has_shape(cache.values, cache.coded_values.get(), slots, width) &&
                  cache.positions.is_contiguous() && cache.keys.dtype() == cache.values.dtype(),
              "keys, values and positions do not fit the queries or each other");
  TORCH_CHECK(!cache.bias.defined() || (cache.bias.is_contiguous() && cache.bias.numel() == slots),
              "a bias needs one number for each of ", slots, " slots");
  if (const Tensor& flags = call.pages.flags; flags.defined()) {
    TORCH_CHECK(call.ranges.size() == 1 && !call.ranges[0].visible.defined() &&
                    flags.is_contiguous() && flags.dim() == 4 && flags.size(0) == heads &&
                    (flags.size(1) == 1 || flags.size(1) * heads == queries.vectors.size(1)) &&
                    flags.size(2) == call.ranges[0].rows && call.pages.page_size > 0,
                "a choice of pages ", flags.sizes(), " does not fit its queries");
  }
  for (const Tensor* tensor : {&cache.keys, &cache.values, &cache.positions, &cache.bias,
                               &call.column_sums, &call.pages.flags}) {
    TORCH_CHECK(!tensor->defined() || tensor->device() == device, "a cache is on another device");
  }
  for (const HeadSpan& head : cache.heads) {
    TORCH_CHECK(head.start + head.length <= slots, "a head ends beyond slot ", slots);
  }
  for (const QueryRange& range : call.ranges) {
    TORCH_CHECK(range.first_row + range.rows <= queries.vectors.size(0), "too few query rows");
    if (!range.visible.defined()) continue;
    const int64_t size = range.visible.scalar_type() == at::kBool ? slots : (slots + 7) / 8;
    TORCH_CHECK(range.visible.is_contiguous() && range.visible.numel() == size &&
                    range.visible.device() == device,
                "a mask needs one flag for each of ", slots, " slots");
  }
  TORCH_CHECK(!call.column_sums.defined() ||
                  (call.column_sums.is_contiguous() &&
                   call.column_sums.numel() == slots * (queries.vectors.size(1) / heads)),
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

Tensor make_mask(const Tensor& flags, at::Device device) {
  return device.is_cpu() ? flags.cpu().contiguous() : to_tensor(pack_flags(flags), device);
}

Attention::Attention(const Queries& queries, bool with_entropy)
    : output(queries.vectors.new_zeros(queries.vectors.sizes())),
      log_sum_exp(output.new_full(output.sizes().slice(0, 2), -kInfinity)),
      entropy(with_entropy ? output.new_zeros(log_sum_exp.sizes()) : Tensor()) {
  if (queries.sink_logits.defined()) log_sum_exp.copy_(queries.sink_logits);
}

void attend(const Queries& queries, std::span<const AttentionCall> calls, Attention& state) {
  TORCH_CHECK(queries.vectors.is_contiguous() && queries.positions.is_contiguous() &&
                  queries.positions.numel() == queries.vectors.size(0) &&
                  queries.positions.device() == queries.vectors.device(),
              "queries must be contiguous, with one position for each row");
  const Tensor& sinks = queries.sink_logits;
  TORCH_CHECK(
      !sinks.defined() || (sinks.is_contiguous() && sinks.numel() == queries.vectors.size(1) &&
                           sinks.device() == queries.vectors.device()),
      "each query head needs one sink logit");
  for (const AttentionCall& call : calls) check(queries, call);
  const Kernels& kernels = kernels_of(queries.vectors.device());
  if (kernels.attends_to_codes(queries.vectors.size(2)) || std::ranges::none_of(calls, has_codes)) {
    kernels.attend(queries, calls, state);
  } else {
    kernels.attend(queries, with_restored_rows(calls), state);
  }
  if (!sinks.defined() || !state.entropy.defined()) return;
  // A kernel gives the entropy of weights that sum to 1. The true ones sum to this share.
  const Tensor share = sinks.sub(state.log_sum_exp).expm1().neg().clamp_min(0);
  state.entropy.mul_(share).sub_(share.xlogy(share));
}

}  // namespace kvbench::kernels

#pragma once

#include "kernels/kernels.h"
#include "support/tensors.h"

namespace kvbench {

// Compares a prefill with sink logits with the textbook softmax, in which they are one more column.
inline void check_sink_logits(const kernels::Kernels& tested, at::Device device, int64_t round,
                              double tolerance) {
  Random random(round);
  kernels::AttentionProbe probe = kernels::prefill_probe(random, 32, 3, round);
  kernels::Queries& queries = probe.queries;
  queries.sink_logits = kernels::random_tensor(random, {6}, 4).add(4);
  const int64_t tokens = queries.positions.numel();
  const auto by_query_head = [&](const Tensor& by_slot) {
    return by_slot.view({2, tokens, 32}).repeat_interleave(3, 0).to(at::kDouble);
  };
  Tensor seen = at::ones({tokens, tokens}, at::kBool).tril();
  if (queries.window > 0) seen = seen.triu(1 - queries.window);
  const kernels::KeyValues& cache = probe.calls[0].cache;
  const Tensor logits = queries.vectors.transpose(0, 1)
                            .to(at::kDouble)
                            .matmul(by_query_head(cache.keys).mT())
                            .mul(queries.scale)
                            .masked_fill(seen.logical_not(), -kInfinity);
  const Tensor sinks = queries.sink_logits.view({6, 1, 1}).expand({6, tokens, 1});
  const Tensor weights = at::cat({logits, sinks}, 2).softmax(2).slice(2, 0, tokens);

  const auto [actual, sums] =
      kernels::run_probe(tested, probe, {.device = device, .column_sums = true});
  const Tensor output = weights.matmul(by_query_head(cache.values)).transpose(0, 1);
  CHECK(kernels::largest_difference(actual.output, output) < tolerance);
  CHECK(kernels::largest_difference(sums, weights.sum(1).view({2, 3, tokens}).mT().flatten()) <
        1e-3);
  if (!device.is_cpu()) return;
  kernels::Attention with_entropy(queries, true);
  kernels::attend(queries, probe.calls, with_entropy);
  CHECK(kernels::largest_difference(with_entropy.entropy, weights.xlogy(weights).sum(2).neg().t()) <
        1e-4);
}

}  // namespace kvbench

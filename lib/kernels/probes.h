#pragma once

#include "base/random.h"
#include "kernels/attention.h"

// A probe is a seeded, awkward input on which a kernel is compared with the reference.
namespace kvbench::kernels {

class Kernels;

// float32, uniform in [-spread, spread).
inline Tensor random_tensor(Random& random, at::IntArrayRef shape, double spread = 1) {
  Tensor tensor = at::empty(shape);
  for (float& value : std::span(tensor.data_ptr<float>(), tensor.numel())) {
    value = static_cast<float>((2 * random.uniform() - 1) * spread);
  }
  return tensor;
}

// Equal infinities do not differ. A NaN, or another shape, differs infinitely.
inline double largest_difference(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() != expected.sizes()) return kInfinity;
  if (actual.numel() == 0) return 0;
  const Tensor left = actual.cpu().to(at::kDouble);
  const Tensor right = expected.cpu().to(at::kDouble);
  const Tensor gaps = left.sub(right).abs().masked_fill(left.eq(right), 0);
  return gaps.nan_to_num(kInfinity, kInfinity).max().item<double>();
}

// The tensors are on the CPU, and the masks are bools.
struct AttentionProbe {
  Queries queries;
  std::vector<AttentionCall> calls;
};

// Ragged heads with shuffled positions, whose lengths fall on and beside every tile size, and query
// ranges of many sizes. The gaps between the heads hold NaN, so a read out of bounds shows.
AttentionProbe ragged_probe(Random& random, int64_t head_dim, int64_t group);
// The next three imitate the engine. `round` picks a variant, and five rounds cover every operator.
// A prefill, with or without a sliding window.
AttentionProbe prefill_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);
// Query ranges with different masks on one long, dense cache. One of them sees nothing.
AttentionProbe shared_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);
// Query ranges that each have a ragged cache, whose keys are in a promised order.
AttentionProbe private_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);
// The same probe with a bias on each entry's logits.
AttentionProbe with_bias(Random& random, AttentionProbe probe);

struct ProbeResult {
  Attention attention;
  Tensor column_sums;  // of all calls, concatenated
};
struct ProbeRun {
  at::Device device = at::kCPU;
  bool column_sums = false;
  bool entropy = false;
  int64_t repeats = 1;  // each further repeat negates the keys and merges into the same result
};
ProbeResult run_probe(const Kernels& kernels, AttentionProbe probe, const ProbeRun& run = {});

}  // namespace kvbench::kernels

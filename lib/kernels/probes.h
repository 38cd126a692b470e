#pragma once

#include "base/random.h"
#include "kernels/attention.h"

// Inputs for checking kernels, and the measure of their results.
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

// On the CPU, with views as flags.
struct AttentionProbe {
  Queries queries;
  std::vector<AttentionJob> jobs;
};

// Ragged heads of lengths on and off every tile's edge, with shuffled positions, and readers of
// every size. Gaps between the heads hold NaN, so that reading one shows.
AttentionProbe ragged_probe(Random& random, int64_t head_dim, int64_t group);
// The next three are attention as the engine asks for it. Each has several forms, of which
// `round` picks one, and five rounds meet all that take different operators.
// A prefill, with or without a sliding window.
AttentionProbe prefill_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);
// Readers with views of one long, dense cache. One of them sees nothing.
AttentionProbe shared_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);
// Readers with a ragged cache each, whose keys are in a promised order.
AttentionProbe private_probe(Random& random, int64_t head_dim, int64_t group, int64_t round);

struct ProbeResult {
  Attention attention;
  Tensor column_sums;  // of all jobs
};
struct ProbeRun {
  at::Device device = at::kCPU;
  bool column_sums = false;
  bool entropy = false;
  int64_t calls = 1;  // further ones merge into the first's result
};
ProbeResult run_probe(const Kernels& kernels, AttentionProbe probe, const ProbeRun& run = {});

}  // namespace kvbench::kernels

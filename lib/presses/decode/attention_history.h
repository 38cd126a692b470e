#pragma once

#include "cache/ragged_cache.h"

namespace kvbench::presses {

// The mean of the last `length` attention weights that each entry has received. The cache's state
// holds their sum and count. If the sequence can run for more than `length` steps, it also holds
// the weights themselves, in a ring buffer.
class AttentionHistory {
 public:
  // A length of 0 is unlimited. With thresholding an observation is 1 if the weight is at least
  // that of a uniform distribution over the head, else 0.
  AttentionHistory(int64_t length, bool thresholding)
      : length_(length), thresholding_(thresholding) {}

  // The cache's state holds one weight for each entry, which becomes its first observation.
  void start(cache::RaggedCache& cache, int64_t planned_tokens) {
    if (length_ > planned_tokens) length_ = 0;
    const Tensor first = cache.state();
    cache.set_state(first.new_zeros({cache.slots(), kRing + length_}));
    observe(cache, first);
  }

  // weights [slots, group]
  void observe(const cache::RaggedCache& cache, const Tensor& weights) {
    const Tensor observed = weights.mean(1);
    for (int64_t head = 0; thresholding_ && head < cache.head_count(); ++head) {
      cache.of_head(observed, head).ge_(1 / static_cast<double>(cache.heads()[head].length));
    }
    const Tensor& state = cache.state();
    const Tensor count = state.select(1, kCount).add_(1);
    if (length_ == 0) {
      state.select(1, kSum).add_(observed);
      return;
    }
    state.select(1, kRing + steps_++ % length_).copy_(observed);
    state.select(1, kSum).copy_(state.slice(1, kRing).sum(1));
    count.clamp_max_(length_);
  }

  // [slots]
  [[nodiscard]] static Tensor means(const cache::RaggedCache& cache) {
    return cache.state().select(1, kSum).div(cache.state().select(1, kCount));
  }

 private:
  static constexpr int64_t kSum = 0;
  static constexpr int64_t kCount = 1;
  static constexpr int64_t kRing = 2;

  int64_t length_;
  bool thresholding_;
  int64_t steps_ = 0;
};

}  // namespace kvbench::presses

#include "engine/decode/sampling.h"

namespace kvbench::engine {

Token sample_token(const Tensor& logits, const Sampling& sampling, Random& random) {
  auto [best, ids] = logits.sort(/*stable=*/true, 0, /*descending=*/true);
  if (sampling.top_k > 0) best = best.slice(0, 0, sampling.top_k);
  const Tensor shifted = best.to(at::kDouble).sub(best[0]);
  const std::vector<double> reached =
      to_vector<double>(shifted.div(sampling.temperature).softmax(0).cumsum(0));
  // The fewest tokens whose probability reaches top_p.
  const auto last = std::lower_bound(reached.begin(), reached.end() - 1, sampling.top_p);
  const auto drawn = std::upper_bound(reached.begin(), last, random.uniform() * *last);
  return ids[drawn - reached.begin()].item<Token>();
}

TopLogits top_logits(const Tensor& logits) {
  const auto [values, ids] = logits.cpu().topk(std::min<int64_t>(10, logits.numel()));
  TopLogits top;
  for (int64_t i = 0; i < ids.numel(); ++i) {
    top.emplace_back(ids[i].item<Token>(), values[i].item<float>());
  }
  return top;
}

}  // namespace kvbench::engine

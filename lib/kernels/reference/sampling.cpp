#include "kernels/kernels.h"

namespace kvbench::kernels {

Tensor Kernels::draw_tokens(const Tensor& logits, const Tensor& /*best*/,
                            std::span<const Draw> draws) const {
  const auto column = [&]<typename T>(T Draw::* field) {
    std::vector<T> values;
    for (const Draw& draw : draws) values.push_back(draw.*field);
    return to_tensor(values, logits.device()).unsqueeze(1);
  };
  const auto [sorted, ids] = logits.index_select(0, column(&Draw::row).flatten())
                                 .sort(/*stable=*/true, 1, /*descending=*/true);
  const Tensor shifted = sorted.to(at::kDouble).sub_(sorted.slice(1, 0, 1));
  const Tensor reached = shifted.div_(column(&Draw::temperature)).exp_().cumsum(1);
  // The first rank at which a share of the weight up to `last` is reached.
  const auto reaching = [&](const Tensor& share, const Tensor& last) {
    return reached.lt(reached.gather(1, last).mul(share)).sum(1, /*keepdim=*/true);
  };
  const Tensor last = reaching(column(&Draw::top_p), column(&Draw::top_k).sub(1));
  return ids.gather(1, reaching(column(&Draw::uniform), last)).flatten();
}

}  // namespace kvbench::kernels

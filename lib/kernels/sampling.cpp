#include "kernels/sampling.h"

#include "kernels/kernels.h"

namespace kvbench::kernels {

Tensor draw_tokens(const Tensor& logits, const Tensor& best, std::span<const Draw> draws) {
  const auto is_valid = [&](const Draw& draw) {
    return draw.row >= 0 && draw.row < logits.size(0) && draw.temperature > 0 && draw.top_k > 0 &&
           draw.top_k <= logits.size(1) && draw.top_p <= 1 && draw.uniform < 1;
  };
  TORCH_CHECK(!draws.empty() && std::ranges::all_of(draws, is_valid) &&
                  best.numel() == logits.size(0) && best.device() == logits.device(),
              "cannot draw from logits ", logits.sizes());
  return kernels_of(logits.device()).draw_tokens(logits.contiguous(), best.contiguous(), draws);
}

}  // namespace kvbench::kernels

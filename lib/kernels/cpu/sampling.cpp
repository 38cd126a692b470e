#include <ATen/Parallel.h>

#include "kernels/cpu/draw_row.h"
#include "kernels/cpu/kernels.h"

namespace kvbench::kernels::cpu {

Tensor CpuKernels::draw_tokens(const Tensor& logits, const Tensor& best,
                               std::span<const Draw> draws) const {
  const int64_t vocabulary = logits.size(1);
  const std::span<const float> all(logits.data_ptr<float>(), logits.numel());
  Tensor tokens = at::empty({std::ssize(draws)}, at::kLong);
  at::parallel_for(0, std::ssize(draws), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = draws[i].row;
      tokens.data_ptr<int64_t>()[i] = draw_from_row(all.subspan(row * vocabulary, vocabulary),
                                                    best.data_ptr<int64_t>()[row], draws[i]);
    }
  });
  return tokens;
}

}  // namespace kvbench::kernels::cpu

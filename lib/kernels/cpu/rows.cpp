#include <ATen/Parallel.h>

#include <cstring>

#include "kernels/cpu/kernels.h"

namespace kvbench::kernels::cpu {
namespace {

// Below this many elements, waking a second thread costs more than it gains.
constexpr int64_t kGrainElements = 32768;

template <typename T>
void rotate_rows(const Tensor& vectors, const Tensor& cos, const Tensor& sin,
                 const Tensor& rotated) {
  const int64_t heads = vectors.size(1);
  const int64_t width = vectors.size(2);
  const int64_t pairs = cos.size(1);
  const T* const source = vectors.data_ptr<T>();
  T* const target = rotated.data_ptr<T>();
  const auto rotate_range = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* cosines = cos.data_ptr<float>() + row * pairs;
      const float* sines = sin.data_ptr<float>() + row * pairs;
      for (int64_t head = 0; head < heads; ++head) {
        const T* __restrict in = source + row * vectors.stride(0) + head * vectors.stride(1);
        T* __restrict out = target + (row * heads + head) * width;
        for (int64_t c = 0; c < pairs; ++c) {
          const auto low = static_cast<float>(in[c]);
          const auto high = static_cast<float>(in[c + pairs]);
          out[c] = static_cast<T>(low * cosines[c] - high * sines[c]);
          out[c + pairs] = static_cast<T>(high * cosines[c] + low * sines[c]);
        }
        std::copy(in + 2 * pairs, in + width, out + 2 * pairs);
      }
    }
  };
  at::parallel_for(0, vectors.size(0), kGrainElements / (heads * width), rotate_range);
}

}  // namespace

void CpuKernels::move_rows(std::span<const RowCopy> copies) const {
  for (const RowMove& move : addresses_of(copies)) {
    char* target = move.target + (move.shift == nullptr ? 0 : *move.shift * move.bytes);
    if (move.source == nullptr) {
      std::memset(target, 0, move.bytes);
    } else {
      std::memmove(target, move.source, move.bytes);
    }
  }
}

Tensor CpuKernels::rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) const {
  const Tensor source = vectors.stride(2) == 1 ? vectors : vectors.contiguous();
  Tensor rotated = at::empty(vectors.sizes(), vectors.options());
  const auto rows =
      vectors.scalar_type() == at::kBFloat16 ? rotate_rows<at::BFloat16> : rotate_rows<float>;
  rows(source, cos.contiguous(), sin.contiguous(), rotated);
  return rotated;
}

}  // namespace kvbench::kernels::cpu

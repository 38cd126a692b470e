#include <ATen/Parallel.h>

#include <algorithm>
#include <bit>
#include <cmath>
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

// An integer that orders as the score does, with NaN highest.
int32_t ordered_bits(float score) {
  constexpr int32_t kLargest = std::numeric_limits<int32_t>::max();
  const auto bits = std::bit_cast<int32_t>(score);
  const int32_t size = bits & kLargest;
  const int32_t ordered = bits < 0 ? -size : size;
  return std::isnan(score) ? kLargest : ordered;
}

// Finds the lowest of the best scores by bisection. Each round is a count, which vectorises and has
// no branch to mispredict.
void mark_best_of_row(std::span<const int32_t> scores, int64_t count, bool* __restrict marks) {
  const auto count_above = [&](int64_t bar) {
    int32_t above = 0;
    for (const int32_t score : scores) above += score > static_cast<int32_t>(bar) ? 1 : 0;
    return above;
  };
  // More than `count` scores are above `low`, and at most `count` are above `high`.
  int64_t low = std::numeric_limits<int32_t>::min();
  int64_t high = std::numeric_limits<int32_t>::max();
  int64_t missing = count;
  while (missing > 0 && high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    if (const int64_t above = count_above(middle); above > count) {
      low = middle;
    } else {
      high = middle;
      missing = count - above;
    }
  }
  for (size_t i = 0; i < scores.size(); ++i) marks[i] = scores[i] > static_cast<int32_t>(high);
  for (size_t i = 0; missing > 0; ++i) {
    if (scores[i] != high) continue;
    marks[i] = true;
    --missing;
  }
}

}  // namespace

Tensor CpuKernels::mark_best(const Tensor& scores, int64_t count) const {
  const int64_t length = scores.size(-1);
  const Tensor source = scores.contiguous();
  Tensor marks = at::empty(scores.sizes(), at::kBool);
  const auto mark_rows = [&](int64_t begin, int64_t end) {
    std::vector<int32_t> ordered(length);
    for (int64_t row = begin; row < end; ++row) {
      const std::span<const float> own(source.data_ptr<float>() + row * length, length);
      std::ranges::transform(own, ordered.begin(), ordered_bits);
      mark_best_of_row(ordered, count, marks.data_ptr<bool>() + row * length);
    }
  };
  at::parallel_for(0, scores.numel() / length, kGrainElements / 8 / length, mark_rows);
  return marks;
}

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

#include <ATen/Parallel.h>

#include <array>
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

template <int kBits>
void unpack(const uint8_t* __restrict codes, int64_t bytes, float* __restrict out) {
  constexpr int kPerByte = 8 / kBits;
  for (int64_t byte = 0; byte < bytes; ++byte) {
    for (int i = 0; i < kPerByte; ++i) {
      out[byte * kPerByte + i] =
          static_cast<float>((codes[byte] >> (i * kBits)) & ((1 << kBits) - 1));
    }
  }
}

void apply_range(const float* __restrict range, int64_t parts, int64_t channels,
                 float* __restrict row) {
  const float* step = range + parts;
  if (parts == channels) {  // the same as below, in a form that the compiler vectorises
    for (int64_t c = 0; c < channels; ++c) row[c] = row[c] * step[c] + range[c];
    return;
  }
  const int64_t width = channels / parts;
  for (int64_t part = 0; part < parts; ++part, row += width) {
    for (int64_t c = 0; c < width; ++c) row[c] = row[c] * step[part] + range[part];
  }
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

Tensor CpuKernels::dequantize(const Tensor& codes, const CodeRanges& ranges) const {
  const int64_t bytes = codes.size(1);
  const int64_t channels = bytes * 8 / ranges.bits;
  const int64_t parts = ranges.table.size(2);
  const Tensor packed = codes.contiguous();
  const Tensor exact = ranges.table.to(at::kFloat).contiguous();
  Tensor rows = at::empty({codes.size(0), channels}, exact.options());
  const auto unpack_row = std::array{unpack<2>, unpack<4>, unpack<8>}.at(ranges.bits / 4);
  const uint8_t* const in = packed.data_ptr<uint8_t>();
  const int32_t* const ids = ranges.ids.data_ptr<int32_t>();
  const float* const table = exact.data_ptr<float>();
  float* const out = rows.data_ptr<float>();
  at::parallel_for(0, rows.size(0), kGrainElements / channels, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* values = out + row * channels;
      if (ids[row] < 0) {
        std::fill_n(values, channels, 0.0F);
        continue;
      }
      unpack_row(in + row * bytes, bytes, values);
      apply_range(table + 2 * parts * ids[row], parts, channels, values);
    }
  });
  return rows;
}

}  // namespace kvbench::kernels::cpu

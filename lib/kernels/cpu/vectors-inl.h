// The vectors of one instruction set, and what all kernels do with them.
#if defined(KVBENCH_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_VECTORS_INL_H
#undef KVBENCH_VECTORS_INL_H
#else
#define KVBENCH_VECTORS_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Half = hwy::bfloat16_t;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::Rebind<Half, Floats> kHalves;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int64_t kCacheLine = 64;

// A pair is two bfloat16 in the 32 bits of a float, the first in the lower half. Some processors
// can multiply and add a pair as fast as one float.
constexpr bool kMultipliesPairs = HWY_NATIVE_DOT_BF16 != 0;

template <int kOuter, int kInner>
using VectorGrid = std::array<std::array<Vector, kInner>, kOuter>;

template <int kOuter, int kInner>
HWY_INLINE VectorGrid<kOuter, kInner> zeros() {
  VectorGrid<kOuter, kInner> grid;
  for (int i = 0; i < kOuter; ++i) {
    for (int v = 0; v < kInner; ++v) grid[i][v] = hn::Zero(kFloats);
  }
  return grid;
}

// Lane i is the sum of the lanes of vectors[i].
template <int kCount = kLanes>
HWY_INLINE Vector sum_each(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Vector low = sum_each<kCount / 2>(vectors);
    const Vector high = sum_each<kCount / 2>(vectors + kCount / 2);
    return hn::Add(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
  }
}

// Returns a thread-local buffer. Each tag type `Use` has its own.
template <typename T, typename Use>
T* scratch(int64_t size) {
  thread_local hwy::AlignedVector<T> buffer;
  if (std::ssize(buffer) < size) buffer.resize(size);
  return buffer.data();
}

// Prefetches into the L1 cache, or into L2 if the data is not needed soon.
template <bool kSoon = true>
HWY_INLINE void prefetch(const void* line) {
  __builtin_prefetch(line, 0, kSoon ? 3 : 2);
}

HWY_INLINE Vector load(const float* source) { return hn::LoadU(kFloats, source); }

HWY_INLINE Vector load(const Half* source) {
  return hn::PromoteTo(kFloats, hn::LoadU(kHalves, source));
}

HWY_INLINE void store(Vector values, float* target) { hn::StoreU(values, kFloats, target); }

HWY_INLINE void store(Vector values, Half* target) {
  hn::StoreU(hn::DemoteTo(kHalves, values), kHalves, target);
}

// These touch only the first `count` elements, if there are fewer than lanes.
template <typename T>
HWY_INLINE Vector load(const T* source, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return load(source);
  std::array<T, kLanes> padded{};
  std::memcpy(padded.data(), source, count * sizeof(T));
  return load(padded.data());
}

template <typename T>
HWY_INLINE void store(Vector values, T* target, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    store(values, target);
    return;
  }
  std::array<T, kLanes> padded;
  store(values, padded.data());
  std::memcpy(target, padded.data(), count * sizeof(T));
}

// Copies the float or pair at that index into every lane.
HWY_INLINE Vector broadcast(const void* words, int64_t index) {
  float word = 0;
  std::memcpy(&word, static_cast<const char*>(words) + index * sizeof word, sizeof word);
  return hn::Set(kFloats, word);
}

HWY_INLINE Vector first_of(Vector pairs) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kWords, pairs)));
}

HWY_INLINE Vector second_of(Vector pairs) {
  return hn::BitCast(kFloats, hn::And(hn::BitCast(kWords, pairs), hn::Set(kWords, 0xFFFF0000U)));
}

// Makes pairs from floats by truncating each to its upper 16 bits.
HWY_INLINE Vector pair_up(Vector first, Vector second) {
  return hn::Or(hn::BitCast(kFloats, hn::ShiftRight<16>(hn::BitCast(kWords, first))),
                second_of(second));
}

HWY_INLINE float pair_up(const float* two) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(two[0]) >> 16U |
                              (std::bit_cast<uint32_t>(two[1]) & 0xFFFF0000U));
}

// Dropping the lower 16 bits of the result rounds to the nearest bfloat16.
HWY_INLINE Vector to_nearest(Vector values) {
  return hn::BitCast(kFloats, hn::Add(hn::BitCast(kWords, values), hn::Set(kWords, 0x8000U)));
}

// sum + a * b, for floats or for both halves of pairs.
template <bool kPairs>
HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if HWY_NATIVE_DOT_BF16
  if constexpr (kPairs) {
    const hn::Repartition<Half, Floats> halves;
    Vector unused = hn::Zero(kFloats);  // by the native instruction
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(halves, a), hn::BitCast(halves, b),
                                         sum, unused);
  }
#else
  static_assert(!kPairs);
#endif
  return hn::MulAdd(a, b, sum);
}

// sums[i][v] += factor(i) * vector(v), which is the inner step of every GEMM here.
template <bool kPairs, size_t kOuter, size_t kInner>
HWY_INLINE void add_outer_product(auto factor, auto vector,
                                  std::array<std::array<Vector, kInner>, kOuter>& sums) {
  std::array<Vector, kInner> loaded;
  for (size_t v = 0; v < kInner; ++v) loaded[v] = vector(v);
  for (size_t i = 0; i < kOuter; ++i) {
    const Vector each = factor(i);
    for (size_t v = 0; v < kInner; ++v) {
      sums[i][v] = multiply_add<kPairs>(each, loaded[v], sums[i][v]);
    }
  }
}

// Computes 2^x for x <= 0, with a relative error of 2e-7. Results below 2^-100 become 0, which
// avoids slow subnormals. NaN is preserved.
HWY_INLINE Vector power_of_two(Vector x) {
  // Adding 1.5 * 2^23 + 127 leaves the nearest integer's biased exponent in the lowest bits.
  const Vector rounder = hn::Set(kFloats, 12583039.0F);
  const Vector rounded = hn::Add(x, rounder);
  const Vector fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  // This is the minimax polynomial of degree 5 for 2^x on [-1/2, 1/2] that is exact at 0.
  Vector series = hn::Set(kFloats, 0.00132647273F);
  for (const float term : {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F}) {
    series = hn::MulAdd(series, fraction, hn::Set(kFloats, term));
  }
  const Vector whole = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kFloats, -100.0F)), hn::Mul(series, whole));
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

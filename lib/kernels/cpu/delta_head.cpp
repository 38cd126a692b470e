#include "kernels/cpu/delta_head.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_head.cpp"
#include <hwy/foreach_target.h>
// Must come after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

// The columns of a matrix do not depend on each other. So a strip of them goes through all rows
// while it stays in the L1 cache. It is up to kVectors wide, and only its last vector may be short.
template <int kVectors>
HWY_NOINLINE void advance_strip(const DeltaHead& head, int64_t first) {
  const int64_t columns = head.value_dim - first;
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) {
      advance_strip<kVectors - 1>(head, first);
      return;
    }
  }
  const int64_t key_dim = head.key_dim;
  float* const strip = scratch<float, DeltaHead>(key_dim * kVectors * kLanes);
  const auto part = [strip](int64_t i, int v) { return strip + (i * kVectors + v) * kLanes; };
  const auto in_matrix = [&](int64_t i, int v) { return i * head.value_dim + first + v * kLanes; };
  for (int64_t i = 0; i < key_dim; ++i) {
    for (int v = 0; v < kVectors; ++v) {
      store(load(head.old_matrix + in_matrix(i, v), columns - v * kLanes), part(i, v));
    }
  }
  for (int64_t row = 0; row < head.rows; ++row) {
    const float* const query = head.queries[row];
    const float* const key = head.keys[row];
    const Vector decay = hn::Set(kFloats, std::exp(*head.log_decays[row]));
    std::array<Vector, kVectors> sums = zeros<1, kVectors>()[0];
    for (int64_t i = 0; i < key_dim; ++i) {
      const Vector k = hn::Set(kFloats, key[i]);
      for (int v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(k, load(part(i, v)), sums[v]);
    }
    std::array<Vector, kVectors> updates;
    for (int v = 0; v < kVectors; ++v) {
      const Vector value = load(head.values[row] + first + v * kLanes, columns - v * kLanes);
      updates[v] =
          hn::Mul(hn::NegMulAdd(decay, sums[v], value), hn::Set(kFloats, *head.rates[row]));
      sums[v] = hn::Zero(kFloats);
    }
    for (int64_t i = 0; i < key_dim; ++i) {
      const Vector k = hn::Set(kFloats, key[i]);
      const Vector q = hn::Set(kFloats, query[i]);
      for (int v = 0; v < kVectors; ++v) {
        const Vector changed = hn::MulAdd(decay, load(part(i, v)), hn::Mul(k, updates[v]));
        store(changed, part(i, v));
        sums[v] = hn::MulAdd(q, changed, sums[v]);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      store(sums[v], head.outputs[row] + first + v * kLanes, columns - v * kLanes);
    }
  }
  for (int64_t i = 0; i < key_dim; ++i) {
    for (int v = 0; v < kVectors; ++v) {
      store(load(part(i, v)), head.new_matrix + in_matrix(i, v), columns - v * kLanes);
    }
  }
}

void advance_on_target(const DeltaHead& head) {
  constexpr int kStripVectors = 4;
  for (int64_t first = 0; first < head.value_dim; first += kStripVectors * kLanes) {
    advance_strip<kStripVectors>(head, first);
  }
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvbench::kernels::cpu {

HWY_EXPORT(advance_on_target);

void advance_head(const DeltaHead& head) { HWY_DYNAMIC_DISPATCH(advance_on_target)(head); }

}  // namespace kvbench::kernels::cpu
#endif

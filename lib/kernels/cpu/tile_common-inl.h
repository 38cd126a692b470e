// What both tile kernels share: the keys that a tile sees, and the end of a row's softmax.
#if defined(KVBENCH_TILE_COMMON_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_TILE_COMMON_INL_H
#undef KVBENCH_TILE_COMMON_INL_H
#else
#define KVBENCH_TILE_COMMON_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/tile.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kHeadDimMultiple>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Keys handled between two updates of the running softmax.
constexpr int64_t kBlockKeys = 64;
// Logits are in base 2. A finite stand-in for -infinity keeps differences from being NaN.
constexpr float kNoLogit = -1e30F;

// A thread's reusable buffer, one for each Use.
template <typename T, typename Use>
T* scratch(int64_t size) {
  thread_local hwy::AlignedVector<T> buffer;
  if (std::ssize(buffer) < size) buffer.resize(size);
  return buffer.data();
}

// 2^x for x <= 0, to 2e-7 relatively. Below 2^-100 it is 0, which avoids slow subnormals.
HWY_INLINE Vector power_of_two(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  // Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.
  const Vector rounder = hn::Set(kFloats, 12582912.0F);
  const Vector rounded = hn::Add(x, rounder);
  const Vector fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  // The Taylor series, ln(2)^k / k!, from k = 6 down.
  Vector series = hn::Set(kFloats, 1.5403530e-4F);
  for (const float term : {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 0.24022651F,
                           std::numbers::ln2_v<float>, 1.0F}) {
    series = hn::MulAdd(series, fraction, hn::Set(kFloats, term));
  }
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(integers, rounded));
  const Vector power = hn::BitCast(kFloats, hn::Add(hn::BitCast(integers, series), exponent));
  // Adding x * 0 lets a NaN through.
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kFloats, -100.0F)),
                            hn::MulAdd(x, hn::Zero(kFloats), power));
}

// The keys that some row of a tile sees, each with one bit for every row that does.
class KeyList {
 public:
  explicit KeyList(const Tile& tile)
      : tile_(tile),
        all_rows_(~uint64_t{0} >> (64 - tile.rows.size())),
        keys_(scratch<int32_t, KeyList>(tile.length)),
        seen_by_(scratch<uint64_t, KeyList>(tile.length)) {
    mark_visible();
    const auto [first, last] = std::ranges::minmax(tile.rows, {}, &TileRow::position);
    const int64_t window = tile.window > 0 ? tile.window : std::numeric_limits<int32_t>::max();
    for (int32_t key = 0; key < tile.length; ++key) {
      const int64_t position = tile.positions[key];
      if (position > last.position || position <= first.position - window) continue;
      uint64_t rows = seen_by_[key];
      if (position > first.position || position <= last.position - window) {
        rows &= rows_within(position, position + window);
      }
      keys_[size_] = key;
      seen_by_[size_] = rows;
      size_ += rows != 0 ? 1 : 0;
    }
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t key(int64_t index) const { return keys_[index]; }
  [[nodiscard]] uint64_t seen_by(int64_t index) const { return seen_by_[index]; }
  [[nodiscard]] uint64_t all_rows() const { return all_rows_; }

  using Block = std::array<const float*, kBlockKeys>;

  // Points at the listed rows of `matrix` from `first` on, as floats, until the next call.
  // Entries past the end of the list repeat the last row.
  void point_at(const void* matrix, int64_t first, Block& block) const {
    const int64_t count = std::min(kBlockKeys, size_ - first);
    const int64_t width = tile_.head_dim;
    if (tile_.bfloat16) {
      const hn::Rebind<hwy::bfloat16_t, Floats> halves;
      float* widened = scratch<float, Block>(kBlockKeys * width);
      for (int64_t i = 0; i < count; ++i, widened += width) {
        const auto* row = static_cast<const hwy::bfloat16_t*>(matrix) + key(first + i) * width;
        for (int64_t c = 0; c < width; c += kLanes) {
          hn::Store(hn::PromoteTo(kFloats, hn::LoadU(halves, row + c)), kFloats, widened + c);
        }
        block[i] = widened;
      }
    } else {
      for (int64_t i = 0; i < count; ++i) {
        block[i] = static_cast<const float*>(matrix) + key(first + i) * width;
      }
    }
    std::fill(block.begin() + count, block.end(), block[count - 1]);
  }

 private:
  void mark_visible() {
    uint64_t unrestricted = 0;
    for (size_t row = 0; row < tile_.rows.size(); ++row) {
      if (tile_.rows[row].visible == nullptr) unrestricted |= uint64_t{1} << row;
    }
    uint64_t* HWY_RESTRICT seen_by = seen_by_;
    const int64_t length = tile_.length;
    std::fill_n(seen_by, length, unrestricted);
    for (size_t row = 0; row < tile_.rows.size();) {
      const bool* view = tile_.rows[row].visible;
      uint64_t run = 0;
      for (; row < tile_.rows.size() && tile_.rows[row].visible == view; ++row) {
        run |= uint64_t{1} << row;
      }
      if (view == nullptr) continue;
      const auto* HWY_RESTRICT flags = reinterpret_cast<const uint8_t*>(view);
      for (int64_t key = 0; key < length; ++key) seen_by[key] |= run & -uint64_t{flags[key]};
    }
  }

  [[nodiscard]] uint64_t rows_within(int64_t begin, int64_t end) const {
    uint64_t rows = 0;
    for (size_t row = 0; row < tile_.rows.size(); ++row) {
      const int64_t position = tile_.rows[row].position;
      if (position >= begin && position < end) rows |= uint64_t{1} << row;
    }
    return rows;
  }

  const Tile& tile_;
  uint64_t all_rows_;
  int32_t* keys_;
  uint64_t* seen_by_;
  int64_t size_ = 0;
};

// A row's softmax before it is normalised, with p = 2^(logit - peak) for each key.
struct RowSums {
  float peak;
  float total;         // of p
  float weighted_log;  // of p * (logit - peak)
};

// Merges a row into its state. `values`, with its stride, is the sum of p * value.
HWY_INLINE void finish_row(const TileRow& row, RowSums sums, const float* values, int64_t stride,
                           int64_t head_dim) {
  if (sums.total == 0) return;
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  const float log_total = std::log(sums.total);
  if (row.entropy != nullptr) *row.entropy = log_total - kLn2 * sums.weighted_log / sums.total;

  const float added = kLn2 * sums.peak + log_total;
  const float larger = std::max(added, *row.log_sum_exp);
  const float old_share = std::exp(*row.log_sum_exp - larger);
  const float new_share = std::exp(added - larger);
  const float old_factor = old_share / (old_share + new_share);
  const float new_factor = new_share / ((old_share + new_share) * sums.total);
  for (int64_t c = 0; c < head_dim; ++c) {
    row.output[c] = row.output[c] * old_factor + values[c * stride] * new_factor;
  }
  *row.log_sum_exp = larger + std::log(old_share + new_share);
}

}  // namespace kvbench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

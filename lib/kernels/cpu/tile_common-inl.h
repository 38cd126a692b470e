// What both tile kernels share: the keys that a tile sees, and the end of a row's softmax.
#if defined(KVBENCH_TILE_COMMON_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_TILE_COMMON_INL_H
#undef KVBENCH_TILE_COMMON_INL_H
#else
#define KVBENCH_TILE_COMMON_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/tile.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

static_assert(kHeadDimMultiple % kLanes == 0);

// Keys handled between two updates of the running softmax.
constexpr int64_t kBlockKeys = 64;
// Logits are in base 2. A finite stand-in for -infinity keeps differences from being NaN.
constexpr float kNoLogit = -1e30F;

// The keys that any row of a tile sees, each with one bit for every row that sees it. The list is
// padded with two blocks of its last key, seen by no row, so that loops need no bounds checks.
class KeyList {
 public:
  HWY_NOINLINE explicit KeyList(const Tile& tile)
      : tile_(tile),
        row_bytes_(tile.head_dim *
                   static_cast<int64_t>(tile.bfloat16 ? sizeof(Half) : sizeof(float))),
        all_rows_(~uint64_t{0} >> (64 - tile.rows.size())),
        keys_(scratch<int32_t, KeyList>(tile.end + kPadding)),
        seen_by_(scratch<uint64_t, KeyList>(tile.end + kPadding)) {
    std::ranges::transform(tile.rows, positions_.begin(), &TileRow::position);
    mark_visible();
    list_seen();
    if (size_ == 0) return;
    std::fill_n(keys_ + size_, kPadding, keys_[size_ - 1]);
    std::fill_n(seen_by_ + size_, kPadding, 0);
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t key(int64_t index) const { return keys_[index]; }
  [[nodiscard]] uint64_t seen_by(int64_t index) const { return seen_by_[index]; }
  [[nodiscard]] uint64_t all_rows() const { return all_rows_; }

  // The bias of the key at an index of this list, in base 2. The tile must have one.
  [[nodiscard]] float bias(int64_t index) const {
    return tile_.bias[key(index)] * std::numbers::log2e_v<float>;
  }

  // The key or value at an index of this list.
  template <typename T>
  [[nodiscard]] HWY_INLINE const T* row_of(const void* matrix, int64_t index) const {
    return reinterpret_cast<const T*>(static_cast<const char*>(matrix) + key(index) * row_bytes_);
  }

  // Prefetches kCount keys or values, from the index `first` on.
  template <int kCount, bool kSoon>
  HWY_INLINE void prefetch_rows(const void* matrix, int64_t first) const {
    if (matrix == nullptr) return;
    for (int64_t offset = 0; offset < row_bytes_; offset += kCacheLine) {
      for (int i = 0; i < kCount; ++i) prefetch<kSoon>(row_of<char>(matrix, first + i) + offset);
    }
  }

  // Writes `count` keys or values as floats, from the index `first` on.
  HWY_NOINLINE void decode(const void* matrix, const CodedRows* coded, int64_t first, int64_t count,
                           float* rows) const {
    if (coded != nullptr) {
      decode_rows(*coded, tile_.start, {keys_ + first, static_cast<size_t>(count)}, rows);
      return;
    }
    for (int64_t index = first; index < first + count; ++index) {
      for (int64_t c = 0; c < tile_.head_dim; c += kLanes, rows += kLanes) {
        store(tile_.bfloat16 ? load(row_of<Half>(matrix, index) + c)
                             : load(row_of<float>(matrix, index) + c),
              rows);
      }
    }
  }

 private:
  static constexpr int64_t kPadding = 2 * kBlockKeys;

  void mark_visible() {
    uint64_t unrestricted = 0;
    for (size_t row = 0; row < tile_.rows.size(); ++row) {
      if (tile_.rows[row].visible == nullptr) unrestricted |= uint64_t{1} << row;
    }
    uint64_t* HWY_RESTRICT seen_by = seen_by_;
    const int64_t begin = tile_.begin;
    const int64_t end = tile_.end;
    std::fill(seen_by + begin, seen_by + end, unrestricted);
    for (size_t row = 0; row < tile_.rows.size();) {
      const bool* mask = tile_.rows[row].visible;
      uint64_t run = 0;
      for (; row < tile_.rows.size() && tile_.rows[row].visible == mask; ++row) {
        run |= uint64_t{1} << row;
      }
      if (mask == nullptr) continue;
      const auto* HWY_RESTRICT flags = reinterpret_cast<const uint8_t*>(mask);
      for (int64_t key = begin; key < end; ++key) seen_by[key] |= run & -uint64_t{flags[key]};
    }
  }

  void list_seen() {
    const auto [first, last] = std::ranges::minmax(std::span(positions_).first(tile_.rows.size()));
    const int64_t window = tile_.window > 0 ? tile_.window : std::numeric_limits<int32_t>::max();
    const int32_t* const positions = tile_.positions;
    uint64_t* const seen_by = seen_by_;
    int32_t* const keys = keys_;
    int64_t size = 0;
    for (int64_t key = tile_.begin, end = tile_.end; key < end; ++key) {
      const int64_t position = positions[key];
      uint64_t rows = seen_by[key];
      if (HWY_UNLIKELY(position > first || position <= last - window)) {
        if (position > last || position <= first - window) continue;
        rows &=
            rows_above(position - 1) & ~rows_above(std::min<int64_t>(position + window - 1, last));
      }
      keys[size] = static_cast<int32_t>(key);
      seen_by[size] = rows;
      size += rows != 0 ? 1 : 0;
    }
    size_ = size;
  }

  [[nodiscard]] uint64_t rows_above(int64_t position) const {
    const hn::RebindToSigned<Floats> integers;
    const auto bound = hn::Set(integers, static_cast<int32_t>(position));
    uint64_t rows = 0;
    for (size_t row = 0; row < tile_.rows.size(); row += kLanes) {
      rows |= hn::BitsFromMask(integers, hn::Gt(hn::LoadU(integers, &positions_[row]), bound))
              << row;
    }
    return rows;
  }

  const Tile& tile_;
  int64_t row_bytes_;
  uint64_t all_rows_;
  std::array<int32_t, 64> positions_{};  // of the rows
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

// The factor that turns p into a true weight, which leaves the sink logit its share.
HWY_INLINE float normaliser_of(const TileRow& row, float peak, float total) {
  return 1 / (total + std::exp(row.sink_logit - std::numbers::ln2_v<float> * peak));
}

// Merges a row into its state. `values`, with its stride, is the sum of p * value.
HWY_NOINLINE inline void finish_row(const TileRow& row, RowSums sums, const float* values,
                                    int64_t stride, int64_t head_dim) {
  if (sums.total == 0) return;
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  const float log_total = std::log(sums.total);
  if (row.entropy != nullptr) *row.entropy = log_total - kLn2 * sums.weighted_log / sums.total;
  merge_into(row, kLn2 * sums.peak + log_total, values, stride, 1 / sums.total, head_dim);
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

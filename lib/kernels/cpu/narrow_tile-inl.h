// Attention for the few rows of one decoding sequence, with channels in the vector lanes. It is
// bound by memory: keys are read once for all rows, and then values.
#if defined(KVBENCH_NARROW_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_NARROW_TILE_INL_H
#undef KVBENCH_NARROW_TILE_INL_H
#else
#define KVBENCH_NARROW_TILE_INL_H
#endif

#include "kernels/cpu/tile_common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::cpu::HWY_NAMESPACE {

constexpr int kMostNarrowRows = 4;

template <int kRows>
class NarrowTile {
 public:
  NarrowTile(const Tile& tile, const KeyList& list)
      : tile_(tile),
        list_(list),
        stride_((list.size() + kLanes - 1) / kLanes * kLanes),
        outputs_(scratch<float, Tile>(kRows * (tile.head_dim + stride_))),
        weights_(outputs_ + kRows * tile.head_dim) {
    std::fill(outputs_, weights_, 0.0F);
    std::fill_n(weights_, kRows * stride_, 2 * kNoLogit);
  }

  void run() {
    KeyList::Block block;
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      list_.point_at(tile_.keys, first, block);
      const int64_t count = std::min(kBlockKeys, list_.size() - first);
      for (int64_t key = 0; key < count; ++key) compute_logits(block[key], first + key);
    }
    std::array<RowSums, kRows> sums{};
    for (int row = 0; row < kRows; ++row) sums[row] = softmax(weights_ + row * stride_);

    constexpr int kChunk = HWY_REGISTERS >= 32 ? 4 : 2;
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      list_.point_at(tile_.values, first, block);
      int64_t c = 0;
      for (; c + kChunk * kLanes <= tile_.head_dim; c += kChunk * kLanes) {
        add_values<kChunk>(block, first, c);
      }
      for (; c < tile_.head_dim; c += kLanes) add_values<1>(block, first, c);
    }
    for (int row = 0; row < kRows; ++row) {
      finish_row(tile_.rows[row], sums[row], outputs_ + row * tile_.head_dim, 1, tile_.head_dim);
      if (tile_.column_sums != nullptr && sums[row].total > 0) {
        add_column_sums(row, 1 / sums[row].total);
      }
    }
  }

 private:
  HWY_INLINE void compute_logits(const float* key, int64_t index) {
    std::array<Vector, kRows> sums;
    for (int row = 0; row < kRows; ++row) sums[row] = hn::Zero(kFloats);
    for (int64_t c = 0; c < tile_.head_dim; c += kLanes) {
      const Vector channels = hn::LoadU(kFloats, key + c);
      for (int row = 0; row < kRows; ++row) {
        sums[row] = hn::MulAdd(channels, hn::LoadU(kFloats, tile_.rows[row].query + c), sums[row]);
      }
    }
    const float scale = tile_.scale * std::numbers::log2e_v<float>;
    const uint64_t seen_by = list_.seen_by(index);
    for (int row = 0; row < kRows; ++row) {
      if ((seen_by >> row & 1) == 0) continue;
      weights_[row * stride_ + index] = hn::ReduceSum(kFloats, sums[row]) * scale;
    }
  }

  HWY_INLINE RowSums softmax(float* weights) const {
    Vector peak = hn::Set(kFloats, kNoLogit);
    for (int64_t i = 0; i < stride_; i += kLanes) {
      peak = hn::Max(peak, hn::Load(kFloats, weights + i));
    }
    peak = hn::MaxOfLanes(kFloats, peak);
    Vector total = hn::Zero(kFloats);
    Vector weighted_log = hn::Zero(kFloats);
    for (int64_t i = 0; i < stride_; i += kLanes) {
      const Vector relative = hn::Sub(hn::Load(kFloats, weights + i), peak);
      const Vector weight = power_of_two(relative);
      hn::Store(weight, kFloats, weights + i);
      total = hn::Add(total, weight);
      weighted_log = hn::MulAdd(weight, relative, weighted_log);
    }
    return {hn::GetLane(peak), hn::ReduceSum(kFloats, total), hn::ReduceSum(kFloats, weighted_log)};
  }

  template <int kChunk>
  HWY_INLINE void add_values(const KeyList::Block& values, int64_t first, int64_t channel) {
    const auto output = [&](int row, int v) {
      return outputs_ + row * tile_.head_dim + channel + v * kLanes;
    };
    std::array<std::array<Vector, kChunk>, kRows> sums;
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kChunk; ++v) sums[row][v] = hn::Load(kFloats, output(row, v));
    }
    const int64_t count = std::min(kBlockKeys, list_.size() - first);
    for (int64_t key = 0; key < count; ++key) {
      for (int row = 0; row < kRows; ++row) {
        const Vector weight = hn::Set(kFloats, weights_[row * stride_ + first + key]);
        for (int v = 0; v < kChunk; ++v) {
          const Vector channels = hn::LoadU(kFloats, values[key] + channel + v * kLanes);
          sums[row][v] = hn::MulAdd(weight, channels, sums[row][v]);
        }
      }
    }
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kChunk; ++v) hn::Store(sums[row][v], kFloats, output(row, v));
    }
  }

  void add_column_sums(int row, float normaliser) const {
    float* sums = tile_.column_sums + tile_.rows[row].member;
    for (int64_t index = 0; index < list_.size(); ++index) {
      sums[list_.key(index) * tile_.group] += weights_[row * stride_ + index] * normaliser;
    }
  }

  const Tile& tile_;
  const KeyList& list_;
  int64_t stride_;
  float* outputs_;  // [row][head_dim], not normalised
  float* weights_;  // [row][key]: logits, then weights
};

}  // namespace kvbench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Attention for the few rows of one decoding sequence, with channels in the vector lanes. It is
// bound by memory bandwidth, so the keys, and then the values, are read once for all rows.
#if defined(KVBENCH_NARROW_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_NARROW_TILE_INL_H
#undef KVBENCH_NARROW_TILE_INL_H
#else
#define KVBENCH_NARROW_TILE_INL_H
#endif

#include "kernels/cpu/tile_common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

constexpr int kMostNarrowRows = 4;

constexpr int kKeysTogether = HWY_MIN(kLanes, HWY_REGISTERS >= 32 ? 4 : 2);
constexpr int64_t kKeysAhead = 32;

// With kCoded, each block of keys or values is first decoded into a buffer that fits the L1 cache.
template <int kRows, typename T, bool kCoded = false>
class NarrowTile {
 public:
  NarrowTile(const Tile& tile, const KeyList& list)
      : tile_(tile),
        list_(list),
        stride_((list.size() + kLanes - 1) / kLanes * kLanes),
        outputs_(scratch<float, Tile>(kRows * (tile.head_dim + stride_))),
        weights_(outputs_ + kRows * tile.head_dim),
        decoded_(kCoded ? scratch<float, CodedRows>(kBlockKeys * tile.head_dim) : nullptr) {
    std::fill(outputs_, weights_, 0.0F);
  }

  void run() {
    for (int64_t first = 0; first < stride_; first += kLanes) {
      if (kCoded && first % kBlockKeys == 0) decode(tile_.keys, tile_.coded_keys, first);
      compute_logits(first);
    }
    if (tile_.bias != nullptr) add_bias();
    std::array<RowSums, kRows> sums{};
    for (int row = 0; row < kRows; ++row) sums[row] = softmax(weights_ + row * stride_);

    constexpr int kChunk = HWY_REGISTERS >= 32 ? 4 : 2;
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      if (kCoded) decode(tile_.values, tile_.coded_values, first);
      int64_t c = 0;
      for (; c + kChunk * kLanes <= tile_.head_dim; c += kChunk * kLanes) {
        add_values<kChunk>(first, c);
      }
      for (; c < tile_.head_dim; c += kLanes) add_values<1>(first, c);
    }
    for (int row = 0; row < kRows; ++row) {
      finish_row(tile_.rows[row], sums[row], outputs_ + row * tile_.head_dim, 1, tile_.head_dim);
      if (tile_.column_sums != nullptr && sums[row].total > 0) {
        add_column_sums(row, normaliser_of(tile_.rows[row], sums[row].peak, sums[row].total));
      }
    }
  }

 private:
  HWY_INLINE void decode(const void* matrix, const CodedRows* coded, int64_t first) {
    list_.decode(matrix, coded, first, std::min(kBlockKeys, stride_ - first), decoded_);
  }

  [[nodiscard]] HWY_INLINE const T* row_of(const void* matrix, int64_t index) const {
    if constexpr (kCoded) {
      return decoded_ + (index & (kBlockKeys - 1)) * tile_.head_dim;
    } else {
      return list_.row_of<T>(matrix, index);
    }
  }

  // Computes the logits of kLanes keys, from `first` on.
  HWY_INLINE void compute_logits(int64_t first) {
    VectorGrid<kRows, kLanes> products;
    HWY_UNROLL(1)
    for (int64_t i = 0; i < kLanes; i += kKeysTogether) {
      list_.prefetch_rows<kKeysTogether, true>(tile_.keys, first + i + kKeysAhead);
      auto sums = zeros<kRows, kKeysTogether>();
      for (int64_t c = 0; c < tile_.head_dim; c += kLanes) {
        add_outer_product<false>(
            [&](int64_t row) { return load(tile_.rows[row].query + c); },
            [&](int64_t key) { return load(row_of(tile_.keys, first + i + key) + c); }, sums);
      }
      for (int row = 0; row < kRows; ++row) {
        for (int key = 0; key < kKeysTogether; ++key) products[row][i + key] = sums[row][key];
      }
    }
    const Vector scale = hn::Set(kFloats, tile_.scale * std::numbers::log2e_v<float>);
    HWY_UNROLL(1)
    for (int row = 0; row < kRows; ++row) {
      store(hn::Mul(sum_each(products[row].data()), scale), weights_ + row * stride_ + first);
    }
    for (int64_t index = first; index < first + kLanes; ++index) {
      if (HWY_LIKELY(list_.seen_by(index) == list_.all_rows())) continue;
      for (int row = 0; row < kRows; ++row) {
        if ((list_.seen_by(index) >> row & 1) == 0) weights_[row * stride_ + index] = 2 * kNoLogit;
      }
    }
  }

  HWY_NOINLINE void add_bias() {
    for (int64_t index = 0; index < list_.size(); ++index) {
      for (int row = 0; row < kRows; ++row) weights_[row * stride_ + index] += list_.bias(index);
    }
  }

  HWY_NOINLINE RowSums softmax(float* weights) const {
    Vector peak = hn::Set(kFloats, kNoLogit);
    for (int64_t i = 0; i < stride_; i += kLanes) {
      peak = hn::Max(peak, load(weights + i));
    }
    peak = hn::MaxOfLanes(kFloats, peak);
    Vector total = hn::Zero(kFloats);
    Vector weighted_log = hn::Zero(kFloats);
    for (int64_t i = 0; i < stride_; i += kLanes) {
      const Vector relative = hn::Sub(load(weights + i), peak);
      const Vector weight = power_of_two(relative);
      store(weight, weights + i);
      total = hn::Add(total, weight);
      weighted_log = hn::MulAdd(weight, relative, weighted_log);
    }
    return {hn::GetLane(peak), hn::ReduceSum(kFloats, total), hn::ReduceSum(kFloats, weighted_log)};
  }

  template <int kChunk>
  HWY_INLINE void add_values(int64_t first, int64_t channel) {
    const auto output = [&](int row, int v) {
      return outputs_ + row * tile_.head_dim + channel + v * kLanes;
    };
    VectorGrid<kRows, kChunk> sums;
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kChunk; ++v) sums[row][v] = load(output(row, v));
    }
    const int64_t end = std::min(first + kBlockKeys, list_.size());
    for (int64_t index = first; index < end; ++index) {
      if (channel == 0) list_.prefetch_rows<1, true>(tile_.values, index + kKeysAhead);
      const T* value = row_of(tile_.values, index) + channel;
      add_outer_product<false>(
          [&](int64_t row) { return broadcast(weights_, row * stride_ + index); },
          [&](int64_t v) { return load(value + v * kLanes); }, sums);
    }
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kChunk; ++v) store(sums[row][v], output(row, v));
    }
  }

  HWY_NOINLINE void add_column_sums(int row, float normaliser) const {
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
  float* decoded_;  // [key of a block][head_dim]
};

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

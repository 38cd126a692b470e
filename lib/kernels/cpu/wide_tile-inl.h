// Attention for many rows, with one row in each vector lane. Keys and values are then only
// broadcast, so they need no packing and may be any subset of the cache, and the softmax needs no
// sums across lanes. A key's bytes are loaded once for up to 64 rows: 2 bytes a cycle at peak.
#if defined(KVBENCH_WIDE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_WIDE_TILE_INL_H
#undef KVBENCH_WIDE_TILE_INL_H
#else
#define KVBENCH_WIDE_TILE_INL_H
#endif

#include "kernels/cpu/tile_common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::cpu::HWY_NAMESPACE {

// kStep by kMostVectors sums, and their operands, fill the registers.
constexpr int kStep = 4;
constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 3;

template <int kVectors>
class WideTile {
 public:
  WideTile(const Tile& tile, const KeyList& list)
      : tile_(tile),
        list_(list),
        blocks_((list.size() + kBlockKeys - 1) / kBlockKeys),
        // Column sums need the final normaliser, so then every block's weights are kept.
        block_stride_(tile.column_sums == nullptr ? 0 : kBlockFloats),
        queries_(scratch<float, Tile>(2 * tile.head_dim * kRows + kBlockFloats +
                                      (blocks_ - 1) * block_stride_)),
        outputs_(queries_ + tile.head_dim * kRows),
        weights_(outputs_ + tile.head_dim * kRows) {
    std::fill(queries_, weights_, 0.0F);
    const float scale = tile.scale * std::numbers::log2e_v<float>;
    for (int64_t row = 0; row < std::ssize(tile.rows); ++row) {
      for (int64_t c = 0; c < tile.head_dim; ++c) {
        queries_[c * kRows + row] = tile.rows[row].query[c] * scale;
      }
    }
    peak_.fill(kNoLogit);
  }

  void run() {
    KeyList::Block block;
    for (int64_t index = 0; index < blocks_; ++index) {
      const int64_t first = index * kBlockKeys;
      const int64_t count = std::min(kBlockKeys, list_.size() - first);
      float* weights = weights_ + index * block_stride_;
      list_.point_at(tile_.keys, first, block);
      for (int64_t key = 0; key < count; key += kStep) {
        compute_logits(&block[key], weights + key * kRows);
      }
      hide_unseen(first, count, weights);
      if (tile_.rows[0].entropy == nullptr) {
        update_softmax<false>(count, weights);
      } else {
        update_softmax<true>(count, weights);
      }
      list_.point_at(tile_.values, first, block);
      for (int64_t c = 0; c < tile_.head_dim; c += kStep) add_values(block, count, weights, c);
    }
    for (int64_t row = 0; row < std::ssize(tile_.rows); ++row) {
      finish_row(tile_.rows[row], {peak_[row], total_[row], weighted_log_[row]}, outputs_ + row,
                 kRows, tile_.head_dim);
    }
    if (tile_.column_sums == nullptr) return;
    for (int32_t member = 0; member < tile_.group; ++member) add_column_sums(member);
  }

 private:
  static constexpr int64_t kRows = kVectors * kLanes;
  // A block's weights [key][row] are followed by the peak that they are relative to.
  static constexpr int64_t kBlockFloats = (kBlockKeys + 1) * kRows;
  using PerRow = std::array<float, kRows>;
  using Sums = std::array<std::array<Vector, kVectors>, kStep>;

  // sums[i] += factor(i) * rows
  static HWY_INLINE void multiply_add(const float* rows, auto factor, Sums& sums) {
    std::array<Vector, kVectors> loaded;
    for (int v = 0; v < kVectors; ++v) loaded[v] = hn::Load(kFloats, rows + v * kLanes);
    for (int i = 0; i < kStep; ++i) {
      const Vector broadcast = hn::Set(kFloats, factor(i));
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(broadcast, loaded[v], sums[i][v]);
    }
  }

  static HWY_INLINE void store(const Sums& sums, float* target) {
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        hn::Store(sums[i][v], kFloats, target + i * kRows + v * kLanes);
      }
    }
  }

  HWY_INLINE void compute_logits(const float* const* keys, float* logits) const {
    Sums sums;
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(kFloats);
    }
    for (int64_t c = 0; c < tile_.head_dim; ++c) {
      multiply_add(queries_ + c * kRows, [&](int i) { return keys[i][c]; }, sums);
    }
    store(sums, logits);
  }

  HWY_INLINE void hide_unseen(int64_t first, int64_t count, float* logits) const {
    // Well below kNoLogit, so that a row which has seen nothing yet gives these keys no weight.
    const Vector hidden = hn::Set(kFloats, 2 * kNoLogit);
    for (int64_t key = 0; key < count; ++key, logits += kRows) {
      const uint64_t rows = list_.seen_by(first + key);
      if (rows == list_.all_rows()) continue;
      for (int v = 0; v < kVectors; ++v) {
        const uint64_t bits = rows >> (v * kLanes);
        const auto seen = hn::LoadMaskBits(kFloats, reinterpret_cast<const uint8_t*>(&bits));
        float* lanes = logits + v * kLanes;
        hn::Store(hn::IfThenElse(seen, hn::Load(kFloats, lanes), hidden), kFloats, lanes);
      }
    }
  }

  // Turns a block's logits into weights, relative to the largest logit so far.
  template <bool kEntropy>
  HWY_INLINE void update_softmax(int64_t count, float* weights) {
    std::array<Vector, kVectors> peaks;
    for (int v = 0; v < kVectors; ++v) peaks[v] = hn::LoadU(kFloats, &peak_[v * kLanes]);
    for (int64_t key = 0; key < count; ++key) {
      for (int v = 0; v < kVectors; ++v) {
        peaks[v] = hn::Max(peaks[v], hn::Load(kFloats, weights + key * kRows + v * kLanes));
      }
    }
    for (int64_t lane = 0; lane < kRows; lane += kLanes) {
      const Vector peak = peaks[lane / kLanes];
      Vector total = hn::Zero(kFloats);
      Vector weighted_log = hn::Zero(kFloats);
      for (int64_t key = 0; key < count; ++key) {
        float* lanes = weights + key * kRows + lane;
        const Vector relative = hn::Sub(hn::Load(kFloats, lanes), peak);
        const Vector weight = power_of_two(relative);
        hn::Store(weight, kFloats, lanes);
        total = hn::Add(total, weight);
        if constexpr (kEntropy) weighted_log = hn::MulAdd(weight, relative, weighted_log);
      }
      const Vector drop = hn::Sub(hn::LoadU(kFloats, &peak_[lane]), peak);
      const Vector decay = power_of_two(drop);
      const Vector old_total = hn::LoadU(kFloats, &total_[lane]);
      if constexpr (kEntropy) {
        const Vector old_log =
            hn::MulAdd(drop, old_total, hn::LoadU(kFloats, &weighted_log_[lane]));
        hn::StoreU(hn::MulAdd(decay, old_log, weighted_log), kFloats, &weighted_log_[lane]);
      }
      hn::StoreU(hn::MulAdd(decay, old_total, total), kFloats, &total_[lane]);
      hn::StoreU(decay, kFloats, &decay_[lane]);
      hn::StoreU(peak, kFloats, &peak_[lane]);
      hn::Store(peak, kFloats, weights + kBlockKeys * kRows + lane);
    }
  }

  HWY_INLINE void add_values(const KeyList::Block& values, int64_t count, const float* weights,
                             int64_t channel) {
    float* outputs = outputs_ + channel * kRows;
    Sums sums;
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = hn::Mul(hn::Load(kFloats, outputs + i * kRows + v * kLanes),
                             hn::LoadU(kFloats, &decay_[v * kLanes]));
      }
    }
    for (int64_t key = 0; key < count; ++key) {
      const float* value = values[key] + channel;
      multiply_add(weights + key * kRows, [&](int i) { return value[i]; }, sums);
    }
    store(sums, outputs);
  }

  void add_column_sums(int32_t member) const {
    if (std::ranges::count(tile_.rows, member, &TileRow::member) == 0) return;
    PerRow normaliser{};
    for (int64_t row = 0; row < std::ssize(tile_.rows); ++row) {
      if (tile_.rows[row].member == member && total_[row] > 0) normaliser[row] = 1 / total_[row];
    }
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      const float* weights = weights_ + first / kBlockKeys * block_stride_;
      std::array<Vector, kVectors> factors;
      for (int v = 0; v < kVectors; ++v) {
        const Vector drop = hn::Sub(hn::Load(kFloats, weights + kBlockKeys * kRows + v * kLanes),
                                    hn::LoadU(kFloats, &peak_[v * kLanes]));
        factors[v] = hn::Mul(power_of_two(drop), hn::LoadU(kFloats, &normaliser[v * kLanes]));
      }
      const int64_t end = std::min(first + kBlockKeys, list_.size());
      for (int64_t index = first; index < end; ++index, weights += kRows) {
        Vector sum = hn::Zero(kFloats);
        for (int v = 0; v < kVectors; ++v) {
          sum = hn::MulAdd(hn::Load(kFloats, weights + v * kLanes), factors[v], sum);
        }
        tile_.column_sums[list_.key(index) * tile_.group + member] += hn::ReduceSum(kFloats, sum);
      }
    }
  }

  const Tile& tile_;
  const KeyList& list_;
  int64_t blocks_;
  int64_t block_stride_;
  float* queries_;  // [head_dim][row], scaled
  float* outputs_;  // [head_dim][row], not normalised
  float* weights_;
  PerRow peak_{};
  PerRow total_{};
  PerRow weighted_log_{};
  PerRow decay_{};  // what the last block's new peak did to earlier weights
};

}  // namespace kvbench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

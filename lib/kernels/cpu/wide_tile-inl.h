// Attention for many rows, with one row in each vector lane. Keys and values are then only
// broadcast, so they need no packing and may be any subset of the cache, and the softmax needs no
// sums across lanes. Each key is loaded once for up to 64 rows.
#if defined(KVBENCH_WIDE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_WIDE_TILE_INL_H
#undef KVBENCH_WIDE_TILE_INL_H
#else
#define KVBENCH_WIDE_TILE_INL_H
#endif

#include "kernels/cpu/amx_block-inl.h"
#include "kernels/cpu/tile_common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

// kStep * kMostVectors accumulators and their operands just fill the vector registers.
constexpr int kStep = 4;
constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 3;

// With kPairs and kAmx, both GEMMs multiply bfloat16. That is exact for the logits, and rounds the
// attention weights before they multiply the values, as flash attention does.
enum class Multiplier : uint8_t { kFloats, kPairs, kAmx };

template <int kVectors, Multiplier kMultiplier>
class WideTile {
 public:
  WideTile(const Tile& tile, const KeyList& list)
      : tile_(tile),
        list_(list),
        blocks_((list.size() + kBlockKeys - 1) / kBlockKeys),
        // Column sums need the final normaliser, so then every block's weights are kept.
        block_stride_(tile.column_sums == nullptr ? 0 : kBlockFloats),
        queries_(scratch<float, Tile>(2 * tile.head_dim * kRows + kBlockKeys * tile.head_dim +
                                      2 * kBlockFloats + blocks_ * block_stride_)),
        outputs_(queries_ + tile.head_dim * kRows),
        converted_(outputs_ + tile.head_dim * kRows),
        logits_(converted_ + kBlockKeys * tile.head_dim),
        weights_(block_stride_ == 0 ? logits_ : logits_ + kBlockFloats) {
    std::fill(queries_, converted_, 0.0F);
    for (int64_t row = 0; row < std::ssize(tile.rows); ++row) {
      const float* query = tile.rows[row].query;
      for (int64_t word = 0; word < tile.head_dim / kPerWord; ++word) {
        queries_[word * kRows + row] = kPairs ? pair_up(query + 2 * word) : query[word] * scale();
      }
    }
    peak_.fill(kNoLogit);
  }

  void run() {
    if constexpr (kMultiplier == Multiplier::kAmx) {
      run_on_amx();
    } else {
      run_on_vectors();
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
  // A block's weights [key][row] are followed by each row's peak, its largest logit so far.
  static constexpr int64_t kBlockFloats = (kBlockKeys + 1) * kRows;
  using PerRow = std::array<float, kRows>;
  using Sums = VectorGrid<kStep, kVectors>;
  using Block = std::array<const void*, kBlockKeys>;  // rows of floats, or of pairs
  static constexpr bool kPairs = kMultiplier != Multiplier::kFloats;
  static constexpr int64_t kPerWord = kPairs ? 2 : 1;

  HWY_INLINE void run_on_vectors() {
    Block block;
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      const int64_t count = begin_block(first, kStep);
      point_at_keys(first, count, block);
      for (int64_t key = 0; key < count; key += kStep) {
        list_.prefetch_rows<kStep, false>(tile_.values, first + key);
        compute_logits(&block[key], logits_ + key * kRows);
      }
      compute_weights(first, count);
      point_at_values(first, count, block);
      for (int64_t c = 0; c < tile_.head_dim; c += kStep) {
        if (c < kBlockKeys) list_.prefetch_rows<kStep, false>(tile_.keys, first + kBlockKeys + c);
        add_values(block, count / kPerWord, c);
      }
    }
  }

  HWY_INLINE void run_on_amx() {
    const AmxBlock block(tile_, list_, kRows, converted_);
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      const int64_t count = begin_block(first, AmxBlock::kMultiple);
      block.compute_logits(first, count, queries_, scale(), logits_);
      compute_weights(first, count);
      block.add_values(first, count, logits_, decay_.data(), outputs_);
    }
  }

  // Returns the number of keys in the block, rounded up to `multiple`.
  [[nodiscard]] HWY_INLINE int64_t begin_block(int64_t first, int64_t multiple) const {
    if (first + kBlockKeys >= list_.size()) prefetch_outputs();
    return (std::min(kBlockKeys, list_.size() - first) + multiple - 1) / multiple * multiple;
  }

  HWY_INLINE void compute_weights(int64_t first, int64_t count) {
    if (tile_.bias != nullptr) add_bias(first, count);
    hide_unseen(first, count);
    float* weights = weights_ + first / kBlockKeys * block_stride_;
    if (tile_.rows[0].entropy == nullptr) {
      update_softmax<false>(count, weights);
    } else {
      update_softmax<true>(count, weights);
    }
  }

  [[nodiscard]] float scale() const { return tile_.scale * std::numbers::log2e_v<float>; }

  void prefetch_outputs() const {
    for (const TileRow& row : tile_.rows) {
      for (int64_t c = 0; c < tile_.head_dim; c += kHeadDimMultiple)
        prefetch<false>(row.output + c);
    }
  }

  HWY_INLINE void point_at_floats(const void* matrix, const CodedRows* coded, int64_t first,
                                  int64_t count, Block& block) const {
    if (coded == nullptr && !tile_.bfloat16) {
      for (int64_t i = 0; i < count; ++i) block[i] = list_.row_of<float>(matrix, first + i);
      return;
    }
    list_.decode(matrix, coded, first, count, converted_);
    for (int64_t i = 0; i < count; ++i) block[i] = converted_ + i * tile_.head_dim;
  }

  // A pair of a key is two neighbouring channels, so keys are read in place.
  HWY_INLINE void point_at_keys(int64_t first, int64_t count, Block& block) const {
    if constexpr (kPairs) {
      for (int64_t i = 0; i < count; ++i) block[i] = list_.row_of<Half>(tile_.keys, first + i);
    } else {
      point_at_floats(tile_.keys, tile_.coded_keys, first, count, block);
    }
  }

  // A pair of the values is one channel of two tokens, so values are interleaved into a buffer.
  HWY_INLINE void point_at_values(int64_t first, int64_t count, Block& block) const {
    if constexpr (kPairs) {
      const int64_t width = tile_.head_dim;
      for (int64_t i = 0; i < count / 2; ++i) {
        const Half* even = list_.row_of<Half>(tile_.values, first + 2 * i);
        const Half* odd = list_.row_of<Half>(tile_.values, first + 2 * i + 1);
        float* pairs = converted_ + i * width;
        for (int64_t c = 0; c < width; c += kLanes)
          store(pair_up(load(even + c), load(odd + c)), pairs + c);
        block[i] = pairs;
      }
    } else {
      point_at_floats(tile_.values, tile_.coded_values, first, count, block);
    }
  }

  // sums[i] += factor(i) * rows
  static HWY_INLINE void add_rows(const float* rows, auto factor, Sums& sums) {
    add_outer_product<kPairs>(factor, [&](int64_t v) { return load(rows + v * kLanes); }, sums);
  }

  HWY_INLINE void compute_logits(const void* const* keys, float* logits) const {
    Sums sums = zeros<kStep, kVectors>();
    for (int64_t word = 0; word < tile_.head_dim / kPerWord; ++word) {
      add_rows(queries_ + word * kRows, [&](int64_t i) { return broadcast(keys[i], word); }, sums);
    }
    const Vector factor = hn::Set(kFloats, scale());  // float32 queries are already scaled
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        store(kPairs ? hn::Mul(sums[i][v], factor) : sums[i][v], logits + i * kRows + v * kLanes);
      }
    }
  }

  HWY_NOINLINE void add_bias(int64_t first, int64_t count) const {
    for (int64_t key = 0; key < count; ++key) {
      const Vector bias = hn::Set(kFloats, list_.bias(first + key));
      for (int64_t lane = 0; lane < kRows; lane += kLanes) {
        float* lanes = logits_ + key * kRows + lane;
        store(hn::Add(load(lanes), bias), lanes);
      }
    }
  }

  HWY_INLINE void hide_unseen(int64_t first, int64_t count) const {
    // Well below kNoLogit, so that a row which has seen nothing yet gives these keys no weight.
    const Vector hidden = hn::Set(kFloats, 2 * kNoLogit);
    float* logits = logits_;
    for (int64_t index = first; index < first + count; ++index, logits += kRows) {
      const uint64_t rows = list_.seen_by(index);
      if (rows == list_.all_rows()) continue;
      for (int v = 0; v < kVectors; ++v) {
        const uint64_t bits = rows >> (v * kLanes);
        const auto seen = hn::LoadMaskBits(kFloats, reinterpret_cast<const uint8_t*>(&bits));
        float* lanes = logits + v * kLanes;
        store(hn::IfThenElse(seen, load(lanes), hidden), lanes);
      }
    }
  }

  // Turns a block's logits into weights, relative to the largest logit so far. They replace the
  // logits, as floats or pairs, and are copied to `kept` if column sums will need them.
  template <bool kEntropy>
  HWY_INLINE void update_softmax(int64_t count, float* kept) {
    float* const logits = logits_;
    const bool keeps = block_stride_ != 0;
    std::array<Vector, kVectors> peaks;
    for (int v = 0; v < kVectors; ++v) peaks[v] = load(&peak_[v * kLanes]);
    for (int64_t key = 0; key < count; ++key) {
      for (int v = 0; v < kVectors; ++v) {
        peaks[v] = hn::Max(peaks[v], load(logits + key * kRows + v * kLanes));
      }
    }
    for (int64_t lane = 0; lane < kRows; lane += kLanes) {
      const Vector peak = peaks[lane / kLanes];
      Vector total = hn::Zero(kFloats);
      Vector weighted_log = hn::Zero(kFloats);
      for (int64_t key = 0; key < count; key += 2) {
        float* const lanes = logits + key * kRows + lane;
        std::array<Vector, 2> weights;
        for (int i = 0; i < 2; ++i) {
          const Vector relative = hn::Sub(load(lanes + i * kRows), peak);
          weights[i] = power_of_two(relative);
          if (keeps) store(weights[i], kept + (key + i) * kRows + lane);
          if constexpr (!kPairs) store(weights[i], lanes + i * kRows);
          if constexpr (kEntropy) weighted_log = hn::MulAdd(weights[i], relative, weighted_log);
        }
        total = hn::Add(total, hn::Add(weights[0], weights[1]));
        if constexpr (kPairs) {
          store(pair_up(to_nearest(weights[0]), to_nearest(weights[1])),
                logits + key / 2 * kRows + lane);
        }
      }
      const Vector drop = hn::Sub(load(&peak_[lane]), peak);
      const Vector decay = power_of_two(drop);
      const Vector old_total = load(&total_[lane]);
      if constexpr (kEntropy) {
        const Vector old_log = hn::MulAdd(drop, old_total, load(&weighted_log_[lane]));
        store(hn::MulAdd(decay, old_log, weighted_log), &weighted_log_[lane]);
      }
      store(hn::MulAdd(decay, old_total, total), &total_[lane]);
      store(decay, &decay_[lane]);
      store(peak, &peak_[lane]);
      store(peak, kept + kBlockKeys * kRows + lane);
    }
  }

  HWY_INLINE void add_values(const Block& values, int64_t words, int64_t channel) {
    float* outputs = outputs_ + channel * kRows;
    Sums sums;
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = hn::Mul(load(outputs + i * kRows + v * kLanes), load(&decay_[v * kLanes]));
      }
    }
    for (int64_t word = 0; word < words; ++word) {
      add_rows(
          logits_ + word * kRows, [&](int64_t i) { return broadcast(values[word], channel + i); },
          sums);
    }
    for (int i = 0; i < kStep; ++i) {
      for (int v = 0; v < kVectors; ++v) store(sums[i][v], outputs + i * kRows + v * kLanes);
    }
  }

  HWY_NOINLINE void add_column_sums(int32_t member) const {
    if (std::ranges::count(tile_.rows, member, &TileRow::member) == 0) return;
    PerRow normaliser{};
    for (int64_t row = 0; row < std::ssize(tile_.rows); ++row) {
      if (tile_.rows[row].member == member && total_[row] > 0) {
        normaliser[row] = normaliser_of(tile_.rows[row], peak_[row], total_[row]);
      }
    }
    for (int64_t first = 0; first < list_.size(); first += kBlockKeys) {
      const float* weights = weights_ + first / kBlockKeys * block_stride_;
      std::array<Vector, kVectors> factors;
      for (int v = 0; v < kVectors; ++v) {
        const Vector drop =
            hn::Sub(load(weights + kBlockKeys * kRows + v * kLanes), load(&peak_[v * kLanes]));
        factors[v] = hn::Mul(power_of_two(drop), load(&normaliser[v * kLanes]));
      }
      const int64_t end = std::min(first + kBlockKeys, list_.size());
      for (int64_t index = first; index < end; ++index, weights += kRows) {
        Vector sum = hn::Zero(kFloats);
        for (int v = 0; v < kVectors; ++v) {
          sum = hn::MulAdd(load(weights + v * kLanes), factors[v], sum);
        }
        tile_.column_sums[list_.key(index) * tile_.group + member] += hn::ReduceSum(kFloats, sum);
      }
    }
  }

  const Tile& tile_;
  const KeyList& list_;
  int64_t blocks_;
  int64_t block_stride_;
  float* queries_;    // [word][row]
  float* outputs_;    // [head_dim][row], not normalised
  float* converted_;  // a block of keys or values, if they cannot be read in place
  float* logits_;     // [key][row], of one block
  float* weights_;
  PerRow peak_{};
  PerRow total_{};
  PerRow weighted_log_{};
  PerRow decay_{};  // the factor by which the latest peak rescales earlier weights
};

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

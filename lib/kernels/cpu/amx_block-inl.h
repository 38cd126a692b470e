// A wide tile's two GEMMs for one block of keys, on AMX. AMX loads only evenly spaced rows, so the
// visible keys are first gathered, and the values transposed.
#if defined(KVBENCH_AMX_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_AMX_BLOCK_INL_H
#undef KVBENCH_AMX_BLOCK_INL_H
#else
#define KVBENCH_AMX_BLOCK_INL_H
#endif

#include "kernels/cpu/amx-inl.h"
#include "kernels/cpu/tile_common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

class AmxBlock {
 public:
  static constexpr int64_t kMultiple = 2 * kAmxSide;  // divides head_dim and a block's key count

  // `rows` is the tile's padded number of queries. `buffer` has room for a block of keys or values.
  HWY_INLINE AmxBlock(const Tile& tile, const KeyList& list, int64_t rows, float* buffer)
      : tile_(tile), list_(list), rows_(rows), words_(tile.head_dim / 2), buffer_(buffer) {}

  // logits [key][row] = scale * keys * queries [word][row]
  HWY_INLINE void compute_logits(int64_t first, int64_t count, const float* queries, float scale,
                                 float* logits) const {
    for (int64_t i = 0; i < count; ++i) {
      list_.prefetch_rows<1, false>(tile_.values, first + i);
      const auto* key = list_.row_of<float>(tile_.keys, first + i);
      for (int64_t w = 0; w < words_; w += kLanes) store(load(key + w), buffer_ + i * words_ + w);
    }
    AmxGemm gemm{buffer_, words_, queries, rows_, logits, count, words_};
    amx_.multiply(gemm);
    const Vector factor = hn::Set(kFloats, scale);
    for (int64_t i = 0; i < count * rows_; i += kLanes) {
      store(hn::Mul(load(logits + i), factor), logits + i);
    }
  }

  // outputs [channel][row] = decay * outputs + values * weights [pair of keys][row]
  HWY_INLINE void add_values(int64_t first, int64_t count, const float* weights, const float* decay,
                             float* outputs) const {
    for (int64_t lane = 0; lane < rows_; lane += kLanes) {
      const Vector factor = load(decay + lane);
      if (hn::AllTrue(kFloats, hn::Eq(factor, hn::Set(kFloats, 1.0F)))) continue;
      for (int64_t i = lane; i < tile_.head_dim * rows_; i += rows_) {
        store(hn::Mul(load(outputs + i), factor), outputs + i);
      }
    }
    for (int64_t key = 0; key < count; key += kMultiple) {
      list_.prefetch_rows<kMultiple, false>(tile_.keys, first + kBlockKeys + key);
      for (int64_t w = 0; w < words_; w += kLanes) {
        float* const target = buffer_ + 2 * w * kPairsOfBlock + key / 2;
        transpose_values<false>(first + key, w, target);
        transpose_values<true>(first + key, w, target + kPairsOfBlock);
      }
    }
    AmxGemm gemm{buffer_, kPairsOfBlock, weights, rows_, outputs, tile_.head_dim, count / 2};
    gemm.adds = true;
    amx_.multiply(gemm);
  }

 private:
  static constexpr int64_t kPairsOfBlock = kBlockKeys / 2;

  // Writes the even or the odd channels from that word on, as pairs of neighbouring tokens.
  template <bool kOdd>
  HWY_INLINE void transpose_values(int64_t first, int64_t word, float* target) const {
    const auto channels = [&](int64_t index) {
      const Vector pairs = load(list_.row_of<float>(tile_.values, index) + word);
      return kOdd ? pairs : first_of(pairs);
    };
    std::array<Vector, kLanes> vectors;
    for (int64_t i = 0; i < kLanes; ++i) {
      vectors[i] = pair_up(channels(first + 2 * i), channels(first + 2 * i + 1));
    }
    transpose(vectors);
    for (int64_t i = 0; i < kLanes; ++i) store(vectors[i], target + 2 * i * kPairsOfBlock);
  }

  const Tile& tile_;
  const KeyList& list_;
  int64_t rows_;
  int64_t words_;
  float* buffer_;
  Amx amx_;
};

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

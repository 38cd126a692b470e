// bfloat16 GEMM on Intel's AMX, whose eight registers each hold 16 by 16 words of 32 bits.
#if defined(KVBENCH_MATRICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVBENCH_MATRICES_INL_H
#undef KVBENCH_MATRICES_INL_H
#else
#define KVBENCH_MATRICES_INL_H
#endif

#include <utility>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

// targets.cpp disables this target where AMX cannot be used.
constexpr bool kHasAmx = HWY_TARGET == HWY_AVX3_SPR;
constexpr int64_t kAmxSide = 16;

// sums [rows][columns] = left [rows][words] * right [words][columns]. A word is two bfloat16, and
// strides are in words. `rows` is rounded up to a multiple of 16, which the other sizes must be.
struct AmxGemm {
  const float* left;
  int64_t left_stride;
  const float* right;
  int64_t columns;  // also the stride of `right` and `sums`
  float* sums;
  int64_t rows;
  int64_t words;
  bool adds = false;    // whether to accumulate into `sums`
  const char* ahead{};  // the next address to prefetch
  int64_t lines = 0;    // cache lines to prefetch for every 16 words of a block
};

// Configures the AMX registers for its lifetime, since libtorch sets them up differently between
// our kernels. GCC's intrinsics take no computed register and hide the memory that they touch, so
// this uses inline assembly.
class Amx {
 public:
  Amx() {
    static constexpr Shapes kShapes;
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;
  ~Amx() { asm volatile("tilerelease"); }

  // Four registers hold the sums, as a block of 2 by 2, or of 1 by 4 for the last 16 rows.
  HWY_INLINE void multiply(AmxGemm& gemm) const {
    int64_t row = 0;
    for (; row + kAmxSide < gemm.rows; row += 2 * kAmxSide) across<2, 2>(gemm, row, 0);
    if (row < gemm.rows) across<1, 4>(gemm, row, 0);
  }

 private:
  struct alignas(64) Shapes {
    std::array<uint8_t, 16> palette{1};
    std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr int kLeft = 4;  // the first of two registers for each operand
  static constexpr int kRight = 6;

  template <int kRegister>
  static HWY_INLINE void read(const float* words, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
                 :
                 : "r"(words), "r"(stride), "i"(kRegister)
                 : "memory");
  }

  template <int kRegister>
  static HWY_INLINE void write(float* words, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
                 :
                 : "r"(words), "r"(stride), "i"(kRegister)
                 : "memory");
  }

  template <int kSums, int kFirst, int kSecond>
  static HWY_INLINE void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(kFirst), "i"(kSecond));
  }

  template <int kDown, int kAcross>
  static HWY_INLINE void across(AmxGemm& gemm, int64_t row, int64_t column) {
    for (; column + kAcross * kAmxSide <= gemm.columns; column += kAcross * kAmxSide) {
      block<kAcross>(gemm, row, column, std::make_integer_sequence<int, kDown * kAcross>());
    }
    if constexpr (kAcross > 1) across<kDown, kAcross / 2>(gemm, row, column);
  }

  template <int kRegister>
  static HWY_INLINE void start(const AmxGemm& gemm, const float* sums) {
    if (gemm.adds) {
      read<kRegister>(sums, gemm.columns);
    } else {
      asm volatile("tilezero %%tmm%c0" : : "i"(kRegister));
    }
  }

  template <int kAcross, int kSums>
  static HWY_INLINE void step(const AmxGemm& gemm, const float* left, const float* right) {
    constexpr int kRow = kSums / kAcross;
    constexpr int kColumn = kSums % kAcross;
    if constexpr (kColumn == 0) {
      read<kLeft + kRow>(left + kRow * kAmxSide * gemm.left_stride, gemm.left_stride);
    }
    if constexpr (kRow == 0) {
      read<kRight + kColumn % 2>(right + kColumn * kAmxSide, gemm.columns);
    }
    add_product<kSums, kLeft + kRow, kRight + kColumn % 2>();
  }

  template <int kAcross, int... kSums>
  static HWY_NOINLINE void block(AmxGemm& whole, int64_t row, int64_t column,
                                 std::integer_sequence<int, kSums...> /*registers*/) {
    AmxGemm gemm = whole;  // a copy can stay in registers
    const auto sums = [&](int64_t i) {
      return gemm.sums + (row + i / kAcross * kAmxSide) * gemm.columns + column +
             i % kAcross * kAmxSide;
    };
    (start<kSums>(gemm, sums(kSums)), ...);
    for (int64_t word = 0; word < gemm.words; word += kAmxSide) {
      for (int64_t line = 0; line < gemm.lines; ++line, gemm.ahead += kCacheLine) {
        prefetch<false>(gemm.ahead);
      }
      const float* left = gemm.left + row * gemm.left_stride + word;
      const float* right = gemm.right + word * gemm.columns + column;
      (step<kAcross, kSums>(gemm, left, right), ...);
    }
    (write<kSums>(sums(kSums), gemm.columns), ...);
    whole.ahead = gemm.ahead;
  }
};

// Word j of vector i becomes word i of vector j.
HWY_INLINE void transpose(std::array<Vector, kLanes>& vectors) {
  HWY_UNROLL(4)
  for (int64_t round = 1; round < kLanes; round *= 2) {
    const std::array<Vector, kLanes> old = vectors;
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      vectors[i] = hn::ConcatEven(kFloats, old[2 * i + 1], old[2 * i]);
      vectors[i + kLanes / 2] = hn::ConcatOdd(kFloats, old[2 * i + 1], old[2 * i]);
    }
  }
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

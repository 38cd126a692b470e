// Products of bfloat16 on Intel's matrix units (AMX), whose eight registers hold 16 by 16 words.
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

// targets.cpp rules this target out where the units cannot be used.
constexpr bool kMultipliesMatrices = HWY_TARGET == HWY_AVX3_SPR;
constexpr int64_t kMatrixSide = 16;

// sums [rows][columns] = left [rows][words] * right [words][columns], where a word is a pair.
// Strides are in words. `rows` is rounded up to a multiple of kMatrixSide, and the others are one.
struct MatrixProduct {
  const float* left;
  int64_t left_stride;
  const float* right;
  int64_t columns;  // also the stride of `right` and `sums`
  float* sums;
  int64_t rows;
  int64_t words;
  bool adds = false;    // to what `sums` holds
  const char* ahead{};  // fetched from here on,
  int64_t lines = 0;    // this many for every 16 words of a block
};

// Holds the registers, which libtorch sets up in its own way between our kernels. It is written in
// assembly because GCC's intrinsics take no computed register, and hide what memory they touch.
class MatrixUnit {
 public:
  MatrixUnit() {
    static constexpr Shapes kShapes;
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  MatrixUnit(const MatrixUnit&) = delete;
  MatrixUnit& operator=(const MatrixUnit&) = delete;
  ~MatrixUnit() { asm volatile("tilerelease"); }

  // Four registers hold a block of sums: two by two, or one by four for the last 16 rows.
  HWY_INLINE void multiply(MatrixProduct& product) const {
    int64_t row = 0;
    for (; row + kMatrixSide < product.rows; row += 2 * kMatrixSide) across<2, 2>(product, row, 0);
    if (row < product.rows) across<1, 4>(product, row, 0);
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
  static HWY_INLINE void across(MatrixProduct& product, int64_t row, int64_t column) {
    for (; column + kAcross * kMatrixSide <= product.columns; column += kAcross * kMatrixSide) {
      block<kAcross>(product, row, column, std::make_integer_sequence<int, kDown * kAcross>());
    }
    if constexpr (kAcross > 1) across<kDown, kAcross / 2>(product, row, column);
  }

  template <int kRegister>
  static HWY_INLINE void start(const MatrixProduct& product, const float* sums) {
    if (product.adds) {
      read<kRegister>(sums, product.columns);
    } else {
      asm volatile("tilezero %%tmm%c0" : : "i"(kRegister));
    }
  }

  template <int kAcross, int kSums>
  static HWY_INLINE void step(const MatrixProduct& product, const float* left, const float* right) {
    constexpr int kRow = kSums / kAcross;
    constexpr int kColumn = kSums % kAcross;
    if constexpr (kColumn == 0) {
      read<kLeft + kRow>(left + kRow * kMatrixSide * product.left_stride, product.left_stride);
    }
    if constexpr (kRow == 0) {
      read<kRight + kColumn % 2>(right + kColumn * kMatrixSide, product.columns);
    }
    add_product<kSums, kLeft + kRow, kRight + kColumn % 2>();
  }

  template <int kAcross, int... kSums>
  static HWY_NOINLINE void block(MatrixProduct& whole, int64_t row, int64_t column,
                                 std::integer_sequence<int, kSums...> /*registers*/) {
    MatrixProduct product = whole;  // a copy can stay in registers
    const auto sums = [&](int64_t i) {
      return product.sums + (row + i / kAcross * kMatrixSide) * product.columns + column +
             i % kAcross * kMatrixSide;
    };
    (start<kSums>(product, sums(kSums)), ...);
    for (int64_t word = 0; word < product.words; word += kMatrixSide) {
      for (int64_t line = 0; line < product.lines; ++line, product.ahead += kCacheLine) {
        prefetch<false>(product.ahead);
      }
      const float* left = product.left + row * product.left_stride + word;
      const float* right = product.right + word * product.columns + column;
      (step<kAcross, kSums>(product, left, right), ...);
    }
    (write<kSums>(sums(kSums), product.columns), ...);
    whole.ahead = product.ahead;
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

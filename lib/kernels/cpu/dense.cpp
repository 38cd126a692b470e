#include "kernels/cpu/dense.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dense.cpp"
#include <hwy/foreach_target.h>
// Must come after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/amx-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvbench::kernels::cpu::HWY_NAMESPACE {

// A block's accumulators and operands just fill the vector registers.
constexpr int kBlockRows = 6;
constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// A weight that is used only once is prefetched this far ahead.
constexpr int64_t kLeadBytes = 4096;
// With narrow vectors an iteration is so short that prefetching in each one would slow it down.
constexpr int64_t kStepsPerPrefetch = kLanes < 16 ? 8 : 1;

enum class Operands : uint8_t { kFloats, kFloatsByPairs, kPairs };

// The GEMM of a few rows with one panel. Each step takes one float, or pair, of every column.
struct Block {
  const void* input;
  int64_t row_words;
  const float* panel;
  int64_t steps;
  const char* ahead;  // the next address to prefetch
  int64_t lines;      // cache lines to prefetch in each step
  float* sums;        // [rows][kPanelWidth]
};

template <Operands kOperands, int kRows = kBlockRows>
HWY_NOINLINE void multiply_block(const Block& block, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      multiply_block<kOperands, kRows - 1>(block, rows);
      return;
    }
  }
  auto sums = zeros<kRows, kPanelVectors>();
  std::array<const float*, kRows> inputs;
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = static_cast<const float*>(block.input) + row * block.row_words;
  }
  const auto input = [&](int64_t word) {
    return [&inputs, word](int64_t row) { return broadcast(inputs[row], word); };
  };
  const char* ahead = block.ahead;
  for (int64_t step = 0; step < block.steps;) {
    const int64_t end = std::min(step + kStepsPerPrefetch, block.steps);
    HWY_UNROLL(1)
    for (int64_t line = 0; line < block.lines * kStepsPerPrefetch; ++line, ahead += kCacheLine) {
      prefetch<false>(ahead);
    }
    HWY_UNROLL(1)
    do {
      const auto weights = [&](int64_t v) {
        return load(block.panel + step * kPanelWidth + v * kLanes);
      };
      if constexpr (kOperands == Operands::kFloatsByPairs) {
        add_outer_product<false>(
            input(2 * step), [&](int64_t v) { return first_of(weights(v)); }, sums);
        add_outer_product<false>(
            input(2 * step + 1), [&](int64_t v) { return second_of(weights(v)); }, sums);
      } else {
        add_outer_product<kOperands == Operands::kPairs>(input(step), weights, sums);
      }
    } while (++step < end);
  }
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kPanelVectors; ++v)
      store(sums[row][v], block.sums + row * kPanelWidth + v * kLanes);
  }
}

HWY_INLINE Vector silu(Vector x) {
  const Vector decay =
      power_of_two(hn::Mul(hn::Abs(x), hn::Set(kFloats, -std::numbers::log2e_v<float>)));
  const Vector numerator = hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, decay), x);
  return hn::Div(numerator, hn::Add(decay, hn::Set(kFloats, 1.0F)));
}

// The comparisons pass a NaN on, which Min and Max do not on every processor.
HWY_INLINE Vector apply_gate(Vector gate, Vector up, float limit) {
  if (limit == 0) return hn::Mul(silu(gate), up);
  const Vector most = hn::Set(kFloats, limit);
  const Vector slope = hn::Set(kFloats, 1.702F);
  gate = hn::IfThenElse(hn::Gt(gate, most), most, gate);
  up = hn::IfThenElse(hn::Gt(hn::Abs(up), most), hn::CopySign(most, up), up);
  return hn::Mul(hn::Div(silu(hn::Mul(gate, slope)), slope), hn::Add(up, hn::Set(kFloats, 1.0F)));
}

template <typename T>
HWY_NOINLINE void write_rows(const Gemm& gemm, const float* block_sums, Range rows, int64_t panel) {
  const bool gated = gemm.weights.gated;
  const float limit = gemm.weights.gate_limit;
  const int64_t columns = gemm.columns;
  const int64_t width = gated ? kPanelWidth / 2 : kPanelWidth;
  const int64_t end = std::min(columns, (panel + 1) * width);
  const auto* const bias = static_cast<const T*>(gemm.bias);
  const auto* const residual = static_cast<const T*>(gemm.residual);
  auto* const output = static_cast<T*>(gemm.output);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* sums = block_sums + (row - rows.begin) * kPanelWidth;
    for (int64_t column = panel * width; column < end; column += kLanes, sums += kLanes) {
      const int64_t count = end - column;
      const auto biased = [&](int64_t half) {
        const Vector sum = load(sums + half * width);
        return bias == nullptr ? sum : hn::Add(sum, load(bias + half * columns + column, count));
      };
      Vector result = gated ? apply_gate(biased(0), biased(1), limit) : biased(0);
      const int64_t offset = row * columns + column;
      if (residual != nullptr) result = hn::Add(result, load(residual + offset, count));
      store(result, output + offset, count);
    }
  }
}

const float* start_of(const Panels& weights, int64_t panel) {
  const int64_t steps = weights.bfloat16 ? weights.depth / 2 : weights.depth;
  return static_cast<const float*>(weights.data) + panel * steps * kPanelWidth;
}

// With one block of rows, prefetch within this panel. With more, there is time to load the next.
const char* first_to_prefetch(const Panels& weights, int64_t panel, int64_t blocks) {
  return blocks == 1 ? reinterpret_cast<const char*>(start_of(weights, panel)) + kLeadBytes
                     : reinterpret_cast<const char*>(start_of(weights, panel + 1));
}

// Converts a panel of bfloat16 pairs to float32, in a scratch buffer.
const float* widened(const Panels& weights, int64_t panel) {
  const float* pairs = start_of(weights, panel);
  float* const floats = scratch<float, Panels>(weights.depth * kPanelWidth);
  for (int64_t first = 0; first < weights.depth * kPanelWidth; first += 2 * kPanelWidth) {
    for (int64_t lane = first; lane < first + kPanelWidth; lane += kLanes, pairs += kLanes) {
      store(first_of(load(pairs)), floats + lane);
      store(second_of(load(pairs)), floats + lane + kPanelWidth);
    }
  }
  return floats;
}

// The panel stays in the CPU's cache while all rows are multiplied by it. The next panel is
// prefetched meanwhile, so that with a few dozen rows the kernel never waits for memory.
template <Operands kOperands>
void multiply_rows(const Gemm& gemm, Range rows, int64_t panel) {
  const bool widens = kOperands == Operands::kFloats && gemm.weights.bfloat16;
  const int64_t depth = gemm.weights.depth;
  const int64_t steps = kOperands == Operands::kFloats ? depth : depth / 2;
  constexpr int64_t kLinesOfStep = std::max<int64_t>(1, kPanelWidth * sizeof(float) / kCacheLine);
  const int64_t blocks = (rows.end - rows.begin + kBlockRows - 1) / kBlockRows;
  const int64_t lines = (kLinesOfStep + blocks - 1) / blocks;
  HWY_ALIGN std::array<float, kBlockRows * kPanelWidth> sums;
  Block block{.row_words = kOperands == Operands::kPairs ? steps : depth,
              .panel = (widens ? widened : start_of)(gemm.weights, panel),
              .steps = steps,
              .sums = sums.data()};
  block.ahead = first_to_prefetch(gemm.weights, panel, blocks);
  for (int64_t index = 0; index < blocks; ++index) {
    const int64_t first = rows.begin + index * kBlockRows;
    const int64_t count = std::min<int64_t>(kBlockRows, rows.end - first);
    block.input = static_cast<const float*>(gemm.input) + first * block.row_words;
    block.lines = index * lines < kLinesOfStep ? lines : 0;
    multiply_block<kOperands>(block, count);
    block.ahead += block.lines * steps * kCacheLine;
    (gemm.bfloat16 ? write_rows<Half> : write_rows<float>)(gemm, sums.data(),
                                                           {first, first + count}, panel);
  }
}

void split_on_target(const void* input, void* output, const AmxLayout& layout, Range rows) {
  const int64_t depth = layout.depth;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    Half* const target = static_cast<Half*>(output) + row * layout.terms * layout.stride();
    if (layout.terms == 1) {
      std::copy_n(static_cast<const Half*>(input) + row * depth, depth, target);
      continue;
    }
    for (int64_t c = 0; c < depth; c += kLanes) {
      Vector rest = load(static_cast<const float*>(input) + row * depth + c);
      for (int64_t term = 0; term < kTermsOfFloat; ++term) {
        const Vector leading_bits = second_of(rest);
        store(leading_bits, target + term * layout.stride() + c);
        rest = hn::Sub(rest, leading_bits);
      }
    }
  }
}

// Sums [rows][terms][kPanelWidth] into [rows][kPanelWidth], starting with the smallest term.
HWY_INLINE void add_up_terms(float* sums, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < kPanelWidth; c += kLanes) {
      Vector sum = hn::Zero(kFloats);
      for (int64_t term = kTermsOfFloat - 1; term >= 0; --term) {
        sum = hn::Add(sum, load(sums + (row * kTermsOfFloat + term) * kPanelWidth + c));
      }
      store(sum, sums + row * kPanelWidth + c);
    }
  }
}

constexpr int64_t kAmxRows = 2 * kAmxSide;

HWY_INLINE void multiply_on_amx(const Gemm& gemm, Range rows, int64_t panel) {
  const AmxLayout& layout = *gemm.layout;
  HWY_ALIGN std::array<float, kAmxRows * kTermsOfFloat * kPanelWidth> sums;
  AmxGemm block{.left_stride = layout.stride() / 2,
                .right = start_of(gemm.weights, panel),
                .columns = kPanelWidth,
                .sums = sums.data(),
                .words = layout.depth / 2};
  // AMX works on blocks of 16 rows, which share the prefetching.
  constexpr int64_t kLinesOfStep = kAmxSide * kPanelWidth * sizeof(float) / kCacheLine;
  const int64_t blocks = ((rows.end - rows.begin) * layout.terms + kAmxSide - 1) / kAmxSide;
  block.lines = (kLinesOfStep + blocks - 1) / blocks;
  block.ahead = first_to_prefetch(gemm.weights, panel, blocks);
  const Amx amx;
  for (int64_t first = rows.begin; first < rows.end; first += kAmxRows) {
    const Range some{first, std::min(first + kAmxRows, rows.end)};
    block.left = static_cast<const float*>(gemm.input) + first * layout.terms * block.left_stride;
    block.rows = (some.end - some.begin) * layout.terms;
    amx.multiply(block);
    if (gemm.bfloat16) {
      write_rows<Half>(gemm, sums.data(), some, panel);
    } else {
      add_up_terms(sums.data(), some.end - some.begin);
      write_rows<float>(gemm, sums.data(), some, panel);
    }
  }
}

void multiply_on_target(const Gemm& gemm, Range rows, int64_t panel) {
  if constexpr (kHasAmx) {
    if (gemm.layout != nullptr) {
      multiply_on_amx(gemm, rows, panel);
      return;
    }
  }
#if HWY_NATIVE_DOT_BF16
  if (gemm.bfloat16 && gemm.weights.bfloat16) {
    multiply_rows<Operands::kPairs>(gemm, rows, panel);
    return;
  }
#endif
  // Converting weights inside the loop takes registers, and with only 16 the sums would spill.
  const bool widens_first = HWY_REGISTERS < 32 && rows.end - rows.begin > 2 * kBlockRows;
  if (gemm.weights.bfloat16 && !widens_first) {
    multiply_rows<Operands::kFloatsByPairs>(gemm, rows, panel);
  } else {
    multiply_rows<Operands::kFloats>(gemm, rows, panel);
  }
}

template <typename T>
void normalize(const RmsNorm& norm, Range rows) {
  const int64_t width = norm.width;
  const auto* const weight = static_cast<const T*>(norm.weight);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = static_cast<const T*>(norm.input) + row * width;
    T* output = static_cast<T*>(norm.output) + row * width;
    Vector squares = hn::Zero(kFloats);
    for (int64_t c = 0; c < width; c += kLanes) {
      const Vector values = load(input + c, width - c);
      squares = hn::MulAdd(values, values, squares);
    }
    const float mean = hn::ReduceSum(kFloats, squares) / static_cast<float>(width);
    const Vector scale = hn::Set(kFloats, 1 / std::sqrt(mean + norm.epsilon));
    for (int64_t c = 0; c < width; c += kLanes) {
      const int64_t count = width - c;
      store(hn::Mul(load(input + c, count), scale), output + c, count);
      // Read back, since transformers rounds to the model's type before the weight.
      store(hn::Mul(load(output + c, count), load(weight + c, count)), output + c, count);
    }
  }
}

void normalize_on_target(const RmsNorm& norm, Range rows) {
  (norm.bfloat16 ? normalize<Half> : normalize<float>)(norm, rows);
}

PanelShape panels_of_target() {
  return {kPanelWidth, kHasAmx ? kAmxRows : kBlockRows, kMultipliesPairs, kHasAmx};
}

}  // namespace kvbench::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvbench::kernels::cpu {

HWY_EXPORT(panels_of_target);
HWY_EXPORT(split_on_target);
HWY_EXPORT(multiply_on_target);
HWY_EXPORT(normalize_on_target);

PanelShape panel_shape() { return HWY_DYNAMIC_DISPATCH(panels_of_target)(); }

void split_rows(const void* input, void* output, const AmxLayout& layout, Range rows) {
  HWY_DYNAMIC_DISPATCH(split_on_target)(input, output, layout, rows);
}

void multiply_panel(const Gemm& gemm, Range rows, int64_t panel) {
  HWY_DYNAMIC_DISPATCH(multiply_on_target)(gemm, rows, panel);
}

void normalize_rows(const RmsNorm& norm, Range rows) {
  HWY_DYNAMIC_DISPATCH(normalize_on_target)(norm, rows);
}

}  // namespace kvbench::kernels::cpu
#endif

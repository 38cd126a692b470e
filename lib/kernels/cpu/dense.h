#pragma once

#include <cstdint>

// GEMM and RMS norm on raw pointers. Rows are contiguous, and are all float32 or all bfloat16.
namespace kvbench::kernels::cpu {

// A weight [columns, depth], packed as [panel][depth][width] so that a GEMM reads it sequentially.
// bfloat16 weights are packed in pairs along the depth: [panel][depth / 2][width][2].
struct Panels {
  const void* data;
  int64_t depth;
  bool bfloat16;
  // If set, each panel holds gate columns and then up columns, and the output is silu(gate) * up.
  bool gated;
  // If it is above 0, the gate is gpt-oss's instead: (up + 1) * gate * sigmoid(1.702 * gate), where
  // gate is at most the limit, and up is within the limit of 0.
  float gate_limit;
};

// The blocking that suits the instruction set chosen for this processor.
struct PanelShape {
  int64_t width;
  int64_t rows;  // the rows that are multiplied by a panel at once
  bool takes_bfloat16;
  bool has_amx;  // AMX needs bfloat16 weights whose depth is a multiple of kAmxDepthMultiple
};
PanelShape panel_shape();

constexpr int64_t kAmxDepthMultiple = 32;

// AMX multiplies only bfloat16, so each float32 input is split exactly into three bfloat16 terms.
constexpr int64_t kTermsOfFloat = 3;

// An input for AMX: bfloat16 [rows][terms][stride], and then PanelShape::rows rows of padding.
struct AmxLayout {
  int64_t depth;
  int64_t terms;  // kTermsOfFloat for a float32 input, and 1 for bfloat16

  // The padding keeps the rows from mapping to the same sets of the CPU's cache.
  [[nodiscard]] int64_t stride() const { return depth + kAmxDepthMultiple; }
};

// output = input * weights + bias, which is then gated if the weights are, and added to `residual`.
struct Gemm {
  Panels weights;
  // [rows, depth]. It is float32 unless the processor multiplies bfloat16 and the weights are that.
  const void* input;
  const AmxLayout* layout;  // if not null, the input has this layout instead
  const void* bias;         // [columns], or the gate's and then the up columns'; may be null
  const void* residual;     // like the output; may be null
  void* output;             // [rows, columns]
  int64_t columns;
  bool bfloat16;
};

struct Range {
  int64_t begin;
  int64_t end;
};

void split_rows(const void* input, void* output, const AmxLayout& layout, Range rows);

// A row's result does not depend on the other rows.
void multiply_panel(const Gemm& gemm, Range rows, int64_t panel);

// output = input / sqrt(mean(input^2) + epsilon) * weight
struct RmsNorm {
  const void* input;
  const void* weight;
  void* output;
  int64_t width;
  float epsilon;
  bool bfloat16;
};

void normalize_rows(const RmsNorm& norm, Range rows);

}  // namespace kvbench::kernels::cpu

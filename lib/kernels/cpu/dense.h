#pragma once

#include <cstdint>

// The model's arithmetic outside attention, on raw pointers. Rows are contiguous, and all of one
// call are float32 or all bfloat16.
namespace kvbench::kernels::cpu {

// A weight [columns, depth] in panels [panel][depth][width], so that a product reads it in order.
// bfloat16 weights lie in pairs: [panel][depth / 2][width][2].
struct Panels {
  const void* data;
  int64_t depth;
  bool bfloat16;
  // A panel's first half is gates and its second their values. The output is silu(gate) * value.
  bool gated;
};

// What suits the instructions chosen for this processor.
struct PanelShape {
  int64_t width;
  int64_t rows;  // that pass a panel together
  bool takes_bfloat16;
  bool takes_parts;  // if the weights are bfloat16, and their depth is a multiple of kPartMultiple
};
PanelShape panel_shape();

constexpr int64_t kPartMultiple = 32;

// Matrix units multiply only bfloat16. A float is the exact sum of this many.
constexpr int64_t kPartsOfFloat = 3;

// How an input lies for matrix units: bfloat16 [rows][count][stride], with room for a multiple of
// PanelShape::rows.
struct Parts {
  int64_t depth;
  int64_t count;  // kPartsOfFloat, or 1 of bfloat16

  // The gap spreads the rows over the cache's sets.
  [[nodiscard]] int64_t stride() const { return depth + kPartMultiple; }
};

// output = input * weights + bias, gated, + residual
struct Product {
  Panels weights;
  // [rows, depth]; float32 unless the shape takes bfloat16 and the weights are too
  const void* input;
  const Parts* parts;    // if not null, the input lies so instead
  const void* bias;      // [columns], or those of the gates and then of the values; may be null
  const void* residual;  // like the output; may be null
  void* output;          // [rows, columns]
  int64_t columns;
  bool bfloat16;
};

struct Range {
  int64_t begin;
  int64_t end;
};

void cut_rows(const void* input, void* output, const Parts& parts, Range rows);

// A row's result does not depend on the other rows.
void multiply_panel(const Product& product, Range rows, int64_t panel);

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

#pragma once

#include <cstdint>

// The gated delta rule for one value head of one sequence, on raw pointers.
namespace kvbench::kernels::cpu {

// One head's numbers of each row.
struct HeadRows {
  float* first;
  int64_t stride;

  [[nodiscard]] float* operator[](int64_t row) const { return first + row * stride; }
};

struct DeltaHead {
  int64_t rows;
  int64_t key_dim;
  int64_t value_dim;
  HeadRows queries;
  HeadRows keys;
  HeadRows values;
  HeadRows log_decays;
  HeadRows rates;
  HeadRows outputs;
  const float* old_matrix;  // [key_dim, value_dim]
  float* new_matrix;
};

void advance_head(const DeltaHead& head);

}  // namespace kvbench::kernels::cpu

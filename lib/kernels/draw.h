#pragma once

#include <cstdint>

namespace kvbench::kernels {

// One token to draw. This header is free of torch, so that the CUDA kernels can include it.
struct Draw {
  int64_t row;         // of the logits
  double temperature;  // above 0
  int64_t top_k;       // from 1 to the size of the vocabulary
  double top_p;
  double uniform;  // in [0, 1)
};

}  // namespace kvbench::kernels

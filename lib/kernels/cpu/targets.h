#pragma once

// Chooses the instruction sets that kernels are compiled for. Include it before any Highway header.
// It leaves out scalable vectors, which cannot form arrays, and targets that add nothing we use.
#define HWY_DISABLED_TARGETS \
  (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX10_2)

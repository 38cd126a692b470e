#pragma once

// As much of CUDA as the kernels use, on a CPU. A block's threads are fibers, and each runs until
// it must wait, so a missing barrier gives a wrong result. Shared memory starts as NaN, and is
// allocated to size for AddressSanitizer.
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
#define __host__
#define __device__
#define __global__
#define __launch_bounds__(...)

namespace kvbench::kernels::cuda {

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct GridIndex {
  unsigned x;
};
extern GridIndex threadIdx;
extern GridIndex blockIdx;

int __syncthreads_or(int predicate);
inline void __syncthreads() { __syncthreads_or(0); }
int __any_sync(unsigned lanes, int predicate);
inline void __syncwarp() { __any_sync(~0U, 0); }
float __shfl_xor_sync(unsigned lanes, float value, int mask);
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
// NOLINTEND(readability-identifier-naming)

void* shared_memory();

// Runs blocks of 128 threads. Throws if threads wait for each other at different barriers.
void run_grid(int64_t blocks, int shared_bytes, const std::function<void()>& thread);

// The emulated stream: it runs work at once, unless that is being captured.
void enqueue(std::function<void()> work);

template <typename Arguments>
void start(void (*kernel)(Arguments), int64_t blocks, int shared_bytes, void* /*stream*/,
           const Arguments& arguments) {
  enqueue([=] { run_grid(blocks, shared_bytes, [&] { kernel(arguments); }); });
}

}  // namespace kvbench::kernels::cuda

#pragma once

// What the kernels use of CUDA. The tests supply the same names, and run the kernels on a CPU.
#include <cstdint>

#include "kernels/cuda/launch.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#else
#include "cuda/emulation.h"
#endif

namespace kvbench::kernels::cuda {

constexpr int kLanes = 32;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;
constexpr unsigned kAllLanes = 0xffffffffU;

#ifdef __CUDACC__
inline void check_status(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("a CUDA kernel failed: ") + cudaGetErrorString(status));
}

template <typename Arguments>
void start(void (*kernel)(Arguments), int64_t blocks, int shared_bytes, Stream stream,
           const Arguments& arguments) {
  if (blocks == 0) return;
  if (shared_bytes > 48 * 1024) {
    check_status(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  kernel<<<static_cast<unsigned>(blocks), kThreads, shared_bytes,
           static_cast<cudaStream_t>(stream)>>>(arguments);
  check_status(cudaGetLastError());
}

__device__ inline void* shared_memory() {
  extern __shared__ float4 memory[];
  return memory;
}
#endif

__host__ __device__ constexpr int64_t ceil_divide(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

__device__ inline int lane() { return static_cast<int>(threadIdx.x) % kLanes; }
__device__ inline int warp() { return static_cast<int>(threadIdx.x) / kLanes; }
__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int64_t global_warp() { return int64_t{blockIdx.x} * kWarps + warp(); }

__device__ inline float warp_sum(float value) {
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(kAllLanes, value, mask);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, mask));
  }
  return value;
}

// A bfloat16 is the upper half of a float32.
__device__ inline float load_number(const void* data, int64_t index, bool bfloat16) {
  if (!bfloat16) return static_cast<const float*>(data)[index];
  return __uint_as_float(unsigned{static_cast<const uint16_t*>(data)[index]} << 16U);
}

__device__ inline void store_number(void* data, int64_t index, bool bfloat16, float value) {
  if (!bfloat16) {
    static_cast<float*>(data)[index] = value;
    return;
  }
  const unsigned bits = __float_as_uint(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const unsigned nearest_even = (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
  static_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(is_nan ? 0x7fc0U : nearest_even);
}

__device__ inline float load_number(const StridedRows& rows, int64_t outer, int64_t inner,
                                    int64_t channel) {
  const int64_t index = outer * rows.outer_stride + inner * rows.inner_stride + channel;
  return load_number(rows.data, index, rows.bfloat16);
}

}  // namespace kvbench::kernels::cuda

// Scores that read keys and values as they are stored, with no float32 copy.
#include "kernels/cuda/device.cuh"

namespace kvbench::kernels::cuda {
namespace {

// One warp for each token.
__global__ void row_norms(ScoreLaunch launch) {
  const StridedRows& vectors = launch.vectors;
  const int64_t head = global_warp() / vectors.inner;
  if (head >= vectors.outer) return;
  float squares = 0;
  for (int64_t c = lane(); c < vectors.width; c += kLanes) {
    const float value = load_number(vectors, head, global_warp() % vectors.inner, c);
    squares += value * value;
  }
  squares = warp_sum(squares);
  if (lane() == 0) launch.scores[global_warp()] = sqrtf(squares);
}

// One thread block for each block of tokens that has another after it.
__global__ void lag_spreads(ScoreLaunch launch) {
  const StridedRows& vectors = launch.vectors;
  const int64_t blocks = vectors.inner / launch.lag - 1;
  const int64_t head = blockIdx.x / blocks;
  const int64_t first = blockIdx.x % blocks * launch.lag;
  auto* lows = static_cast<float*>(shared_memory());
  float* ranges = lows + vectors.width;
  for (int64_t c = threadIdx.x; c < vectors.width; c += kThreads) {
    float low = load_number(vectors, head, first + launch.lag, c);
    float high = low;
    for (int64_t token = 1; token < launch.lag; ++token) {
      const float value = load_number(vectors, head, first + launch.lag + token, c);
      low = fminf(low, value);
      high = fmaxf(high, value);
    }
    lows[c] = low;
    ranges[c] = high - low;
  }
  __syncthreads();

  const auto width = static_cast<float>(vectors.width);
  for (int64_t token = warp(); token < launch.lag; token += kWarps) {
    const auto scaled = [&](int64_t c) {
      if (ranges[c] == 0) return 0.0F;
      return (load_number(vectors, head, first + token, c) - lows[c]) / ranges[c];
    };
    float sum = 0;
    for (int64_t c = lane(); c < vectors.width; c += kLanes) sum += scaled(c);
    const float mean = warp_sum(sum) / width;
    float squares = 0;
    for (int64_t c = lane(); c < vectors.width; c += kLanes) {
      const float deviation = scaled(c) - mean;
      squares += deviation * deviation;
    }
    squares = warp_sum(squares);
    if (lane() == 0) launch.scores[blockIdx.x * launch.lag + token] = sqrtf(squares / (width - 1));
  }
}

}  // namespace

void launch_norms(const ScoreLaunch& launch, Stream stream) {
  const int64_t rows = launch.vectors.outer * launch.vectors.inner;
  start(row_norms, ceil_divide(rows, kWarps), 0, stream, launch);
}

void launch_lag_spreads(const ScoreLaunch& launch, Stream stream) {
  const int64_t blocks = launch.vectors.outer * (launch.vectors.inner / launch.lag - 1);
  const auto shared_bytes = static_cast<int>(2 * launch.vectors.width * sizeof(float));
  start(lag_spreads, blocks, shared_bytes, stream, launch);
}

}  // namespace kvbench::kernels::cuda

// Kernels that copy, rotate, quantise and dequantise rows.
#include "kernels/cuda/device.cuh"

namespace kvbench::kernels::cuda {
namespace {

struct MoveLaunch {
  const RowMove* moves;
  int64_t count;
};

template <typename Word>
__device__ void copy_words(const char* source, char* target, int64_t bytes) {
  for (int64_t i = lane(); i < bytes / int64_t{sizeof(Word)}; i += kLanes) {
    reinterpret_cast<Word*>(target)[i] =
        source == nullptr ? Word{} : reinterpret_cast<const Word*>(source)[i];
  }
}

// One warp for each row. This appends a step's entries to all caches, compacts a cache, and with
// a shift overwrites the slot that a policy chose on the device.
__global__ void move_rows(MoveLaunch launch) {
  if (global_warp() >= launch.count) return;
  const RowMove move = launch.moves[global_warp()];
  char* target = move.target + (move.shift == nullptr ? 0 : *move.shift * move.bytes);
  const uintptr_t alignment = reinterpret_cast<uintptr_t>(move.source) |
                              reinterpret_cast<uintptr_t>(target) |
                              static_cast<uintptr_t>(move.bytes);
  if (alignment % sizeof(float4) == 0) {
    copy_words<float4>(move.source, target, move.bytes);
  } else {
    copy_words<char>(move.source, target, move.bytes);
  }
}

// One warp for each head of each token.
__global__ void rotate_rows(RotateLaunch launch) {
  const StridedRows& vectors = launch.vectors;
  const int64_t token = global_warp() / vectors.inner;
  const int64_t head = global_warp() % vectors.inner;
  if (token >= vectors.outer) return;
  const int64_t pairs = launch.pairs;
  for (int64_t c = lane(); c < vectors.width; c += kLanes) {
    float value = load_number(vectors, token, head, c);
    if (c < 2 * pairs) {
      const bool is_low = c < pairs;
      const int64_t angle = token * pairs + (is_low ? c : c - pairs);
      const float partner = load_number(vectors, token, head, is_low ? c + pairs : c - pairs);
      value = value * launch.cos[angle] + (is_low ? -partner : partner) * launch.sin[angle];
    }
    store_number(launch.rotated, global_warp() * vectors.width + c, vectors.bfloat16, value);
  }
}

// The lowest value of a channel's range. Its step is `parts` further on.
__device__ inline const float* range_of(const CodesLaunch& launch, int64_t row, int64_t channel) {
  return launch.ranges + launch.range_ids[row] * 2 * launch.parts +
         channel / (launch.channels / launch.parts);
}

// One thread for each byte of codes.
__global__ void quantize_rows(CodesLaunch launch) {
  const int per_byte = 8 / launch.bits;
  const int64_t first = global_thread() * per_byte;
  if (first >= launch.rows * launch.channels) return;
  const auto top = static_cast<float>((1 << launch.bits) - 1);
  unsigned byte = 0;
  for (int i = 0; i < per_byte; ++i) {
    const float* range = range_of(launch, first / launch.channels, first % launch.channels + i);
    const float steps = (launch.values[first + i] - range[0]) / range[launch.parts];
    // fmaxf turns the NaN of an empty range into 0.
    byte |= static_cast<unsigned>(fminf(fmaxf(rintf(steps), 0), top)) << (i * launch.bits);
  }
  launch.codes[global_thread()] = static_cast<uint8_t>(byte);
}

// One thread for each number.
__global__ void dequantize_rows(CodesLaunch launch) {
  const int64_t index = global_thread();
  if (index >= launch.rows * launch.channels) return;
  const int64_t row = index / launch.channels;
  float value = 0;
  if (launch.range_ids[row] >= 0) {
    const int64_t bit = index * launch.bits;
    const int code = launch.codes[bit / 8] >> (bit % 8) & ((1 << launch.bits) - 1);
    const float* range = range_of(launch, row, index % launch.channels);
    value = range[0] + range[launch.parts] * static_cast<float>(code);
  }
  launch.values[index] = value;
}

}  // namespace

void launch_moves(const RowMove* moves, int64_t count, Stream stream) {
  start(move_rows, ceil_divide(count, kWarps), 0, stream, MoveLaunch{moves, count});
}

void launch_rotate(const RotateLaunch& launch, Stream stream) {
  const int64_t rows = launch.vectors.outer * launch.vectors.inner;
  start(rotate_rows, ceil_divide(rows, kWarps), 0, stream, launch);
}

void launch_quantize(const CodesLaunch& launch, Stream stream) {
  const int64_t bytes = launch.rows * launch.channels * launch.bits / 8;
  start(quantize_rows, ceil_divide(bytes, kThreads), 0, stream, launch);
}

void launch_dequantize(const CodesLaunch& launch, Stream stream) {
  start(dequantize_rows, ceil_divide(launch.rows * launch.channels, kThreads), 0, stream, launch);
}

}  // namespace kvbench::kernels::cuda

// Attention over ragged caches. A key is loaded once for up to 32 rows, which may belong to cells
// with different masks. No kernel uses atomics, so results are deterministic.
#include "kernels/cuda/attention_tile.cuh"

namespace kvbench::kernels::cuda {
namespace {

// A row's peak is the running maximum of its online softmax. It is updated only when a logit
// exceeds it by this much, which saves most warp shuffles. Weights then stay below 2^8.
constexpr float kPeakSlack = 8;

__device__ inline float* partial_of(const AttentionLaunch& launch, int64_t tile, int split,
                                    int row) {
  const int64_t index = (tile * launch.splits + split) * launch.tile_rows + row;
  return launch.partials + index * (launch.head_dim + kPartialExtras);
}

// A lane's share of the softmax of its warp's rows, with p = 2^(logit - peak) for each key.
template <int kOwn, int kParts>
struct RunningSoftmax {
  float peak[kOwn];
  float total[kOwn]{};         // of p, over this lane's keys
  float weighted_log[kOwn]{};  // of p * (logit - peak)
  float outputs[kOwn][kParts]{};

  __device__ RunningSoftmax() {
    for (float& value : peak) value = kNoLogit;
  }

  __device__ void turn_into_weights(float (&logits)[kOwn]) {
    bool passes = false;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) passes |= logits[i] > peak[i] + kPeakSlack;
    const bool raises = __any_sync(kAllLanes, passes ? 1 : 0) != 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (raises) {
        const float raised = fmaxf(peak[i], warp_max(logits[i]));
        const float decay = exp2f(peak[i] - raised);
        weighted_log[i] = decay * (weighted_log[i] + (peak[i] - raised) * total[i]);
        total[i] *= decay;
        for (float& output : outputs[i]) output *= decay;
        peak[i] = raised;
      }
      const float relative = logits[i] - peak[i];
      logits[i] = exp2f(relative);
      total[i] += logits[i];
      weighted_log[i] += logits[i] * relative;
    }
  }
};

// The widest head for which three blocks fit a multiprocessor's registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int kWidestForThreeBlocks = 64;
#else
constexpr int kWidestForThreeBlocks = 128;
#endif

// One block for each tile of rows and split of the keys. The bounds leave it enough registers.
template <int kWidth, int kRows>
__global__ void __launch_bounds__(kThreads, kWidth <= kWidestForThreeBlocks ? 3 : 2)
    attend_tiles(AttentionLaunch launch) {
  using Shared = SharedTile<kWidth, kRows>;
  constexpr int kOwn = Shared::kOwn;
  Shared& shared = Shared::get();
  const int64_t tile = blockIdx.x / launch.splits;
  const int split = static_cast<int>(blockIdx.x % launch.splits);
  const HeadEntry head = launch.heads[launch.tiles[tile].head];
  const int own = warp() * kOwn;
  shared.load_rows(launch, head, launch.tiles[tile].first);
  const bool has_rows = shared.rows[own].index >= 0;

  RunningSoftmax<kOwn, kWidth / kLanes> softmax;
  // The splits take interleaved chunks, so that a causal mask leaves each the same work.
  for (int64_t first = split * kChunkKeys; first < head.length;
       first += launch.splits * kChunkKeys) {
    const unsigned seen = shared.rows_that_see(head, first, launch.window);
    if (__syncthreads_or(static_cast<int>(seen)) == 0) continue;
    shared.load_matrix(head.keys, head, launch.head_dim, first);
    __syncthreads();
    if (has_rows) {
      float weights[kOwn];
      shared.compute_logits(head, first, seen, weights);
      softmax.turn_into_weights(weights);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) shared.weight(own + i, lane()) = weights[i];
    }
    __syncthreads();
    shared.load_matrix(head.values, head, launch.head_dim, first);
    __syncthreads();
    if (has_rows) shared.add_values(softmax.outputs);
  }

#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (shared.rows[own + i].index < 0) continue;
    float* partial = partial_of(launch, tile, split, own + i);
#pragma unroll
    for (int part = 0; part < kWidth / kLanes; ++part) {
      const int c = part * kLanes + lane();
      if (c < launch.head_dim) partial[c] = softmax.outputs[i][part];
    }
    const float total = warp_sum(softmax.total[i]);
    const float weighted_log = launch.entropy == nullptr ? 0 : warp_sum(softmax.weighted_log[i]);
    if (lane() != 0) continue;
    partial[launch.head_dim] = softmax.peak[i];
    partial[launch.head_dim + 1] = total;
    partial[launch.head_dim + 2] = weighted_log;
  }
}

// One warp for each row merges the row's splits, and then merges that into its earlier result.
__global__ void __launch_bounds__(kThreads) merge_splits(AttentionLaunch launch) {
  const int64_t tile = global_warp() / launch.tile_rows;
  const int row = static_cast<int>(global_warp() % launch.tile_rows);
  const BlockEntry entry = launch.tiles[tile];
  const int64_t index = query_row(launch, launch.heads[entry.head], entry.first + row).index;
  if (index < 0) return;
  const int width = launch.head_dim;

  float peak = kNoLogit;
  for (int split = 0; split < launch.splits; ++split) {
    peak = fmaxf(peak, partial_of(launch, tile, split, row)[width]);
  }
  float total = 0;
  float weighted_log = 0;
  for (int split = 0; split < launch.splits; ++split) {
    const float* sums = partial_of(launch, tile, split, row) + width;
    const float share = exp2f(sums[0] - peak);
    total += share * sums[1];
    weighted_log += share * (sums[2] + (sums[0] - peak) * sums[1]);
  }
  const float sink = launch.sink_logits == nullptr
                         ? 0
                         : exp2f(launch.sink_logits[index % launch.query_heads] / kLn2 - peak);
  if (lane() == 0) launch.log2_totals[index] = total == 0 ? 0 : peak + log2f(total + sink);
  if (total == 0) return;

  const float before = launch.log_sum_exp[index];
  const float added = kLn2 * peak + logf(total);
  const float larger = fmaxf(before, added);
  const float old_share = expf(before - larger);
  const float new_share = expf(added - larger);
  for (int c = lane(); c < width; c += kLanes) {
    float sum = 0;
    for (int split = 0; split < launch.splits; ++split) {
      const float* partial = partial_of(launch, tile, split, row);
      sum += exp2f(partial[width] - peak) * partial[c];
    }
    float& output = launch.output[index * width + c];
    output = (output * old_share + sum / total * new_share) / (old_share + new_share);
  }
  __syncwarp();  // every lane has read the old log-sum-exp
  if (lane() != 0) return;
  launch.log_sum_exp[index] = larger + logf(old_share + new_share);
  if (launch.entropy != nullptr) launch.entropy[index] = logf(total) - kLn2 * weighted_log / total;
}

// One block for each chunk of keys. No other block writes the column sums of those keys.
template <int kWidth, int kRows>
__global__ void __launch_bounds__(kThreads, 3) sum_columns(AttentionLaunch launch) {
  using Shared = SharedTile<kWidth, kRows>;
  constexpr int kOwn = Shared::kOwn;
  Shared& shared = Shared::get();
  const int64_t first = launch.chunks[blockIdx.x].first;
  const HeadEntry head = launch.heads[launch.chunks[blockIdx.x].head];
  shared.load_matrix(head.keys, head, launch.head_dim, first);

  for (int64_t first_row = 0; first_row < head.rows; first_row += kRows) {
    shared.load_rows(launch, head, first_row);
    const unsigned seen = shared.rows_that_see(head, first, launch.window);
    if (__syncthreads_or(static_cast<int>(seen)) == 0) continue;
    float logits[kOwn];
    shared.compute_logits(head, first, seen, logits);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int row = warp() * kOwn + i;
      shared.weight(row, lane()) =
          (seen >> i & 1U) == 0 ? 0 : exp2f(logits[i] - launch.log2_totals[shared.rows[row].index]);
    }
    __syncthreads();
    if (first + lane() >= head.length) continue;
    for (int member = warp(); member < head.group; member += kWarps) {
      float sum = 0;
      const int phase = static_cast<int>(first_row % head.group);
      for (int row = (member + head.group - phase) % head.group; row < kRows; row += head.group) {
        sum += shared.weight(row, lane());
      }
      head.column_sums[(head.start + first + lane()) * head.group + member] += sum;
    }
  }
}

template <int kWidth, int kRows>
void launch_shape(const AttentionLaunch& launch, Stream stream) {
  constexpr int kSharedBytes = sizeof(SharedTile<kWidth, kRows>);
  start(attend_tiles<kWidth, kRows>, launch.tile_count * launch.splits, kSharedBytes, stream,
        launch);
  start(merge_splits, launch.tile_count * kRows / kWarps, 0, stream, launch);
  start(sum_columns<kWidth, kRows>, launch.chunk_count, kSharedBytes, stream, launch);
}

template <int kRows>
void launch_rows(const AttentionLaunch& launch, Stream stream) {
  if (launch.head_dim <= 64) {
    launch_shape<64, kRows>(launch, stream);
  } else if (launch.head_dim <= 128) {
    launch_shape<128, kRows>(launch, stream);
  } else {
    launch_shape<kWidestHead, kRows>(launch, stream);
  }
}

}  // namespace

void launch_attention(const AttentionLaunch& launch, Stream stream) {
  if (launch.tile_rows == kNarrowTileRows) {
    launch_rows<kNarrowTileRows>(launch, stream);
  } else {
    launch_rows<kWideTileRows>(launch, stream);
  }
}

}  // namespace kvbench::kernels::cuda

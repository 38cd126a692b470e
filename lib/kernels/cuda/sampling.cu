// Draws tokens without sorting, with one thread block for each. A search splits a range of tokens
// into bins, sums each bin, and goes on in the one where the running sum reaches its bar. Each
// thread has sums of its own, so there are no atomics and the result repeats exactly.
#include "kernels/cuda/device.cuh"

namespace kvbench::kernels::cuda {
namespace {

constexpr int kBins = 32;

// Tokens rank in the order of their keys, and no two have the same. Both ends are included.
struct KeyRange {
  uint64_t low;
  uint64_t high;
};

// A block's shared memory.
struct SearchState {
  double sums[kBins][kThreads];  // NOLINT(modernize-avoid-c-arrays)
  KeyRange seen[kThreads];       // NOLINT(modernize-avoid-c-arrays)
  KeyRange next;
  double bar;
};

struct DrawRow {
  const float* logits;
  int64_t vocabulary;
  float largest;
  float scale;  // the inverse of the temperature

  [[nodiscard]] __device__ uint64_t key(int64_t id) const {
    const unsigned bits = __float_as_uint(logits[id] + 0.0F);  // The sum turns -0 into 0.
    const unsigned descending = bits >> 31U != 0 ? bits : 0x7fffffffU - bits;
    return uint64_t{descending} * vocabulary + id;
  }

  [[nodiscard]] __device__ float weight(int64_t id) const {
    return logits[id] == largest ? 1.0F : expf((logits[id] - largest) * scale);
  }
};

// Leaves each bin's count or weight in sums[bin][0], and in `seen` the keys that each thread met.
__device__ void sum_bins(const DrawRow& row, KeyRange range, unsigned shift, bool counts,
                         SearchState& state) {
  __syncthreads();
  for (auto& bin : state.sums) bin[threadIdx.x] = 0;
  KeyRange seen{range.high, range.low};
  for (int64_t id = threadIdx.x; id < row.vocabulary; id += kThreads) {
    const uint64_t key = row.key(id);
    if (key < range.low || key > range.high) continue;
    state.sums[(key - range.low) >> shift][threadIdx.x] += counts ? 1.0F : row.weight(id);
    seen = {key < seen.low ? key : seen.low, key > seen.high ? key : seen.high};
  }
  state.seen[threadIdx.x] = seen;
  __syncthreads();
  if (threadIdx.x < kBins) {
    // Each thread starts at another column, and so in another bank of the shared memory.
    double sum = 0;
    for (int i = 0; i < kThreads; ++i) sum += state.sums[threadIdx.x][(threadIdx.x + i) % kThreads];
    state.sums[threadIdx.x][0] = sum;
  }
  __syncthreads();
}

__device__ double weight_up_to(const DrawRow& row, uint64_t last, SearchState& state) {
  sum_bins(row, {0, last}, 63, /*counts=*/false, state);
  return state.sums[0][0];
}

// Notes in the state the bin in which the sum reaches `bar`, or else the last that is not empty.
// The bin shrinks to the keys that exist, which ends a search as soon as one token is left.
__device__ void choose_bin(KeyRange range, unsigned shift, double bar, SearchState& state) {
  uint64_t chosen = 0;
  for (int bin = 0; bin < kBins; ++bin) {
    const double sum = state.sums[bin][0];
    if (sum == 0) continue;
    chosen = bin;
    state.bar = bar;
    if (sum >= bar) break;
    bar -= sum;
  }
  KeyRange all = state.seen[0];
  for (const KeyRange& seen : state.seen) {
    all = {seen.low < all.low ? seen.low : all.low, seen.high > all.high ? seen.high : all.high};
  }
  const uint64_t low = range.low + (chosen << shift);
  const uint64_t high = low + (uint64_t{1} << shift) - 1;
  state.next = {low > all.low ? low : all.low, high < all.high ? high : all.high};
}

// The key of the first token, up to `last`, at which the running count or weight reaches `bar`.
__device__ uint64_t find_key(const DrawRow& row, uint64_t last, bool counts, double bar,
                             SearchState& state) {
  KeyRange range{0, last};
  while (range.low < range.high) {
    unsigned shift = 0;
    while ((range.high - range.low) >> shift >= kBins) ++shift;
    sum_bins(row, range, shift, counts, state);
    if (threadIdx.x == 0) choose_bin(range, shift, bar, state);
    __syncthreads();
    range = state.next;
    bar = state.bar;
  }
  return range.low;
}

__global__ void draw_rows(DrawLaunch launch) {
  const Draw draw = launch.draws[blockIdx.x];
  const float* const logits = launch.logits + draw.row * launch.vocabulary;
  int64_t token = launch.best[draw.row];
  const DrawRow row{logits, launch.vocabulary, logits[token],
                    static_cast<float>(1 / draw.temperature)};
  const bool is_finite = (__float_as_uint(row.largest) & 0x7fffffffU) < 0x7f800000U;
  if (is_finite) {
    auto& state = *static_cast<SearchState*>(shared_memory());
    uint64_t last = (uint64_t{1} << 32U) * launch.vocabulary - 1;
    if (draw.top_k < launch.vocabulary) {
      last = find_key(row, last, /*counts=*/true, static_cast<double>(draw.top_k), state);
    }
    const auto keep_share = [&](double share) {
      last = find_key(row, last, /*counts=*/false, share * weight_up_to(row, last, state), state);
    };
    if (draw.top_p < 1) keep_share(draw.top_p);
    keep_share(draw.uniform);
    token = static_cast<int64_t>(last % launch.vocabulary);
  }
  if (threadIdx.x == 0) launch.tokens[blockIdx.x] = token;
}

}  // namespace

void launch_draws(const DrawLaunch& launch, Stream stream) {
  start(draw_rows, launch.count, sizeof(SearchState), stream, launch);
}

}  // namespace kvbench::kernels::cuda

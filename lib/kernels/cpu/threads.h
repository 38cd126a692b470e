#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace kvbench::kernels::cpu {

// Calls work(i) for each i below `count`. Each thread starts with a contiguous run, whose data lie
// together, and then steals from the other runs, since the speed of cores varies over time.
template <typename Work>
void share_among_threads(int64_t count, const Work& work) {
  struct alignas(64) Run {
    std::atomic<int64_t> taken{0};
  };
  const int64_t workers = std::min<int64_t>(at::get_num_threads(), count);
  std::vector<Run> runs(workers);
  at::parallel_for(0, workers, 1, [&](int64_t worker, int64_t /*end*/) {
    for (int64_t turn = 0; turn < workers; ++turn) {
      const int64_t run = (worker + turn) % workers;
      const int64_t first = count * run / workers;
      const int64_t size = count * (run + 1) / workers - first;
      std::atomic<int64_t>& taken = runs[run].taken;
      while (taken.load(std::memory_order_relaxed) < size) {
        if (const int64_t i = taken++; i < size) work(first + i);
      }
    }
  });
}

}  // namespace kvbench::kernels::cpu

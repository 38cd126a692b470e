#pragma once

#include <cstdint>
#include <limits>

// A stand-in for a GPU, which "cuda" names in this test program. Its tensors are of a device type
// of their own, kept in host memory: ATen's operators run on the CPU, and ours in the emulation.
// Like a GPU it refuses to mix its tensors with the CPU's, and can run out of memory.
namespace kvbench {

class Kernels;

struct StandIn {
  int64_t devices = 1;
  int64_t capacity = std::numeric_limits<int64_t>::max();
  const Kernels* other_kernels = nullptr;  // in place of the emulated ones

  int64_t held = 0;  // bytes
  int64_t most_held = 0;
  int64_t refusals = 0;  // of memory
  int64_t waits = 0;     // times that the host would have had to wait for a GPU
  int64_t replays = 0;
  int64_t flash_calls = 0;
};

StandIn& stand_in();

}  // namespace kvbench

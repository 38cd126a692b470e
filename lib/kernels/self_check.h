#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace c10 {
struct Device;
}

namespace kvbench {

class Kernels;

struct KernelCheck {
  std::string name;
  double tolerance = 0;
  double error = 0;  // the largest difference from the reference; infinite for a NaN

  [[nodiscard]] bool passed() const { return error <= tolerance; }
};

// Five rounds meet each width of head, and forty each with every group of 1 to 8 query heads.
constexpr int64_t kQuickRounds = 5;
constexpr int64_t kThoroughRounds = 40;

// Runs each kernel on the device, and its reference on the CPU, over seeded and awkward inputs.
std::vector<KernelCheck> check_kernels(const Kernels& kernels, c10::Device device, int64_t rounds);

}  // namespace kvbench

#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "kernels/tensor.h"

namespace c10 {
class OperatorHandle;
}

// A stand-in for a GPU, which "cuda" names in this test program. Its tensors are of a device type
// of their own, kept in host memory: ATen's operators run on the CPU, and ours in the emulation.
// Like a GPU it refuses to mix its tensors with the CPU's or another device's, and can run out of
// memory.
namespace kvbench::kernels {

class Kernels;

// What takes the place of memory and arithmetic, if the stand-in is only to count.
class Pretence {
 public:
  virtual ~Pretence() = default;

  virtual void* address_for(size_t bytes) = 0;
  // Replaces an operator's arguments by results of the right shapes.
  virtual void run(const c10::OperatorHandle& op, std::vector<c10::IValue>& stack) = 0;
  virtual void copy(const Tensor& source, const Tensor& target) = 0;
};

struct StandIn {
  static constexpr size_t kMostDevices = 4;
  static constexpr int64_t kPlenty = int64_t{1} << 50U;
  using ByDevice = std::array<int64_t, kMostDevices>;

  int64_t devices = 1;
  int64_t capacity = std::numeric_limits<int64_t>::max();  // of all devices together
  ByDevice own_capacities{kPlenty, kPlenty, kPlenty, kPlenty};
  const Kernels* own_kernels = nullptr;  // if set, they replace the emulated ones
  const Kernels* aten_kernels = nullptr;
  Pretence* pretence = nullptr;
  // Called with the name of each of ATen's operators, so that a test can make it fail.
  std::function<void(const std::string&)> before_operator;
  std::string fatal_error;  // While it is set, every operator fails.

  bool is_capturing = false;
  int64_t held = 0;  // bytes
  ByDevice held_by_device{};
  int64_t most_held = 0;
  std::vector<std::vector<int64_t>> crossings;  // the shape of each copy between two devices
  int64_t refusals = 0;                         // allocations that failed
  int64_t waits = 0;  // times that the host would have had to wait for a GPU
  // Operators, copies within the device and kernels of ours, those that a capture records included.
  int64_t launches = 0;
  int64_t captured_launches = 0;
  int64_t uploads = 0;
  int64_t graph_launches = 0;
  int64_t dense_flash_calls = 0;
  int64_t ragged_flash_calls = 0;
  int64_t efficient_calls = 0;
  int64_t own_launches = 0;
};

StandIn& stand_in();

// How much a counter of the stand-in rises during some work.
inline int64_t rise_of(int64_t StandIn::* counter, const std::function<void()>& work) {
  const int64_t before = stand_in().*counter;
  work();
  return stand_in().*counter - before;
}

// Changes a setting of the stand-in, and restores it at the end of the scope.
template <typename T>
class Setting {
 public:
  Setting(T& field, std::type_identity_t<T> value)
      : field_(field), before_(std::exchange(field, std::move(value))) {}
  ~Setting() { field_ = before_; }

 private:
  T& field_;
  T before_;
};

}  // namespace kvbench::kernels

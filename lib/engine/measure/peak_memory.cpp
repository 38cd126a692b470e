#include "engine/measure/peak_memory.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <sys/resource.h>

#include <fstream>

#include "base/heap.h"
#include "model/model.h"

namespace kvbench::engine {
namespace {

int64_t peak_resident_bytes() {
  constexpr int64_t kKiB = 1024;
  // getrusage would also count the program that started this one.
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t size = 0; word == "VmHWM:" && status >> size) return size * kKiB;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * kKiB;
#endif
}

}  // namespace

PeakMemory peak_memory(const model::Model& model) {
  PeakMemory peak{.resident = peak_resident_bytes()};
  for (const at::Device device : model.devices()) {
    if (!device.is_cuda()) continue;
    const auto statistics = c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
    // The first figure is of all pools together.
    peak.device = peak.device.value_or(0) + statistics.allocated_bytes[0].peak;
  }
  return peak;
}

bool restart_peak_memory(const model::Model& model) {
  for (const at::Device device : model.devices()) {
    if (device.is_cuda()) c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
  }
  return_freed_memory();
  constexpr char kResetPeak = '5';  // see proc_pid_clear_refs(5)
  return static_cast<bool>(std::ofstream("/proc/self/clear_refs") << kResetPeak << std::flush);
}

}  // namespace kvbench::engine

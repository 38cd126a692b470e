#include "kernels/gpu_log.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvbench::kernels {

void GpuLog::warn(const std::string& text) {
  if (std::ranges::find(warnings, text) != warnings.end()) return;
  warnings.push_back(text);
  fmt::print(stderr, "warning: {}\n", text);
}

GpuLog& gpu_log() {
  static GpuLog log;
  return log;
}

}  // namespace kvbench::kernels

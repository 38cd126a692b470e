#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace kvbench::kernels {

// What has run on the GPU since the model was loaded, for the provenance.
struct GpuLog {
  // Stores and prints a warning, unless it has been given before.
  void warn(const std::string& text) {
    if (std::ranges::find(warnings, text) != warnings.end()) return;
    warnings.push_back(text);
    fmt::print(stderr, "warning: {}\n", text);
  }

  std::map<std::string, std::set<std::string>> ran;  // by operation: "aten", "own" or both
  bool used_cuda_graphs = false;
  std::vector<std::string> warnings;
};

inline GpuLog& gpu_log() {
  static GpuLog log;
  return log;
}

}  // namespace kvbench::kernels

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace kvbench::kernels {

// What has run on the GPU since the model was loaded, for the provenance.
struct GpuLog {
  // Also prints the warning at once, unless it has been given before.
  void warn(const std::string& text);

  std::map<std::string, std::set<std::string>> ran;  // by operation: "aten", "own" or both
  bool used_cuda_graphs = false;
  std::vector<std::string> warnings;
};

GpuLog& gpu_log();

}  // namespace kvbench::kernels

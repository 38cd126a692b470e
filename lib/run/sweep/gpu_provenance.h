#pragma once

#include <filesystem>

#include "base/json_fwd.h"
#include "kernels/gpu_log.h"

namespace kvbench::run {

// Says what has run on a GPU for a results folder, in its earlier runs and in this one.
class GpuProvenance {
 public:
  explicit GpuProvenance(const std::filesystem::path& folder);

  // Adds gpu_kernels, cuda_graphs and warnings to the provenance's device, if a GPU was used.
  [[nodiscard]] Json added_to(Json provenance) const;

 private:
  kernels::GpuLog earlier_;
};

}  // namespace kvbench::run

#include "run/sweep/gpu_provenance.h"

#include "base/interrupt.h"
#include "base/json.h"
#include "base/json_input.h"
#include "results/folder/results_file.h"

namespace kvbench::run {

GpuProvenance::GpuProvenance(const std::filesystem::path& folder) {
  kernels::gpu_log() = {};
  const DeferInterrupts not_taken_for_damage;
  try {
    const Json device = read_json(folder / results::kResultsFile).at("provenance").at("device");
    device.at("gpu_kernels").get_to(earlier_.ran);
    device.at("cuda_graphs").get_to(earlier_.used_cuda_graphs);
    device.at("warnings").get_to(earlier_.warnings);
  } catch (const std::exception&) {
    earlier_ = {};  // The folder is new, or has met no GPU.
  }
}

Json GpuProvenance::added_to(Json provenance) const {
  kernels::GpuLog all = earlier_;
  for (const auto& [operation, sides] : kernels::gpu_log().ran) {
    all.ran[operation].insert(sides.begin(), sides.end());
  }
  for (const std::string& warning : kernels::gpu_log().warnings) {
    if (std::ranges::count(all.warnings, warning) == 0) all.warnings.push_back(warning);
  }
  if (all.ran.empty()) return provenance;
  provenance["device"].update(
      {{"gpu_kernels", all.ran},
       {"cuda_graphs", all.used_cuda_graphs || kernels::gpu_log().used_cuda_graphs},
       {"warnings", all.warnings}});
  return provenance;
}

}  // namespace kvbench::run

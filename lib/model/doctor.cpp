#include "model/doctor.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "kernels/device.h"
#include "kernels/kernels.h"

namespace kvbench::model {

std::vector<std::pair<std::string, std::string>> describe_machine() {
#ifdef KVBENCH_HIGHWAY
  constexpr std::string_view kAttention = "tuned attention";
#else
  constexpr std::string_view kAttention = "reference attention, since the build lacks Highway";
#endif
  std::vector<std::pair<std::string, std::string>> facts{
      {"libtorch", TORCH_VERSION},
      {"cpu", fmt::format("{} threads, {} instructions, {}", at::get_num_threads(),
                          at::get_cpu_capability(), kAttention)}};
  const kernels::Accelerator* gpus = kernels::accelerator();
  if (gpus == nullptr || gpus->device_count() == 0) {
    facts.emplace_back("cuda", gpus == nullptr ? "not in this build" : "no GPU, or no driver");
    return facts;
  }
  for (int64_t index = 0; index < gpus->device_count(); ++index) {
    const at::Device device(gpus->type(), static_cast<at::DeviceIndex>(index));
    facts.emplace_back(kernels::name_of(device), gpus->describe(device));
  }
  return facts;
}

void check_device(
    const std::string& device, int64_t rounds,
    const std::function<void(const std::string&, const std::vector<kernels::KernelCheck>&)>& show) {
  const c10::InferenceMode inference;
  const at::Device found = kernels::find_device(device);
  if (found.is_cpu()) {
    show("kernels on cpu", kernels::check_kernels(kernels::kernels_of(found), found, rounds));
    return;
  }
  kernels::accelerator()->select(found);
  // Ours come last, so that one which breaks the CUDA context does not spoil the other results.
  const std::string place = " on " + kernels::name_of(found);
  const kernels::Kernels& aten = kernels::accelerator()->kernels(kernels::Backend::kAten);
  show("ATen's kernels" + place, kernels::check_kernels(aten, found, rounds));
  show("CUDA graphs" + place,
       kernels::check_operation(kernels::Operation::kCudaGraphs, aten, found, rounds));
  show("own kernels" + place,
       kernels::check_kernels(kernels::accelerator()->kernels(kernels::Backend::kOwn), found,
                              rounds));
}

}  // namespace kvbench::model

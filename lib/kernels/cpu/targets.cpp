// Rules out the instruction sets that kernels must not use.
#include <ATen/Version.h>
#include <ATen/cpu/Utils.h>
#include <hwy/targets.h>

namespace kvbench::kernels::cpu {
namespace {

// ATEN_CPU_CAPABILITY caps libtorch's kernels and ours alike. Better targets have lower bits.
int64_t unusable_targets() {
  const std::string capability = at::get_cpu_capability();
  if (capability == "AVX2") return HWY_AVX2 - 1;
  if (capability == "DEFAULT" || capability == "NO AVX") return 2 * HWY_AVX2 - 1;
  // The operating system must grant a process the use of AMX, and a virtual machine may hide it.
  return at::cpu::init_amx() ? 0 : HWY_AVX3_SPR;
}

[[maybe_unused]] const bool kIsCapped = (hwy::DisableTargets(unusable_targets()), true);

}  // namespace
}  // namespace kvbench::kernels::cpu

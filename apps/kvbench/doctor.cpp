#include "model/doctor.h"

#include <fmt/format.h>

#include <algorithm>

#include "command.h"
#include "model/load.h"
#include "run/build_id.h"

namespace kvbench {
namespace {

struct Doctor {
  std::string device = "auto";

  void declare(Options& options) {
    options.add("--device", device, "Whose kernels to check: auto, cpu, cuda or cuda:N.");
  }

  [[nodiscard]] int run() const {
    print_data(fmt::format("{:10}{}\n", "kvbench", build_id()));
    for (const auto& [subject, fact] : describe_machine()) {
      print_data(fmt::format("{:10}{}\n", subject, fact));
    }
    const std::string chosen = resolve_options({.device = device}).device;
    const std::vector<KernelCheck> checks = check_device(chosen, kThoroughRounds);
    print_data(fmt::format("\n{:34}{:>10}{:>10}\n", "kernels on " + chosen, "error", "allowed"));
    for (const KernelCheck& check : checks) {
      print_data(fmt::format("{:34}{:>10.1e}{:>10.1e}  {}\n", check.name, check.error,
                             check.tolerance, check.passed() ? "ok" : "FAILED"));
    }
    return std::ranges::all_of(checks, &KernelCheck::passed) ? kDone : kCheckFailed;
  }
};

const RegisterCommand<Doctor> kEntry{
    "doctor", "Shows versions and devices, and checks every kernel against its reference.",
    "kvbench doctor --device cpu"};

}  // namespace
}  // namespace kvbench

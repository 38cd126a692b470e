#include "model/doctor.h"

#include <fmt/format.h>

#include "command.h"
#include "run/build_id.h"

namespace kvbench::cli {
namespace {

struct Doctor {
  std::string device = "auto";

  void declare(Options& options) {
    options.add("--device", device, "Whose kernels to check: auto, cpu, cuda or cuda:N.");
  }

  [[nodiscard]] int run() const {
    print_data(fmt::format("{:10}{}\n", "kvbench", run::build_id()));
    for (const auto& [subject, fact] : model::describe_machine()) {
      print_data(fmt::format("{:10}{}\n", subject, fact));
    }
    bool all_passed = true;
    const auto show = [&](const std::string& title,
                          const std::vector<kernels::KernelCheck>& checks) {
      print_data(fmt::format("\n{:36}{:>10}{:>10}\n", title, "error", "allowed"));
      for (const kernels::KernelCheck& check : checks) {
        all_passed &= check.passed();
        print_data(check.fault.empty()
                       ? fmt::format("{:36}{:>10.1e}{:>10.1e}  {}\n", check.name, check.error,
                                     check.tolerance, check.passed() ? "ok" : "FAILED")
                       : fmt::format("{:56}  FAILED: {}\n", check.name, check.fault));
      }
    };
    model::check_device(device, kernels::kThoroughRounds, show);
    return all_passed ? kDone : kCheckFailed;
  }
};

const RegisterCommand<Doctor> kDoctor{
    "doctor", "Shows versions and devices, and checks every kernel against its reference.",
    "kvbench doctor --device cpu"};

}  // namespace
}  // namespace kvbench::cli

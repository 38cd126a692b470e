#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/self_check.h"

namespace kvbench::model {

// The lines that `kvbench doctor` prints about libtorch, the CPU and each GPU, as (name, text).
std::vector<std::pair<std::string, std::string>> describe_machine();

// Checks all kernels of a device, and calls `show` with a title and the results of each set: on a
// GPU, ATen's kernels, CUDA graphs and our own kernels. `device` is what find_device takes. Throws
// InputError if there is no such device.
void check_device(
    const std::string& device, int64_t rounds,
    const std::function<void(const std::string&, const std::vector<kernels::KernelCheck>&)>& show);

}  // namespace kvbench::model

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernels/self_check.h"

namespace kvbench {

// Pairs of a subject and what this build or machine has of it.
std::vector<std::pair<std::string, std::string>> describe_machine();

// Takes what find_device does. Throws InputError if there is no such device.
std::vector<KernelCheck> check_device(const std::string& device, int64_t rounds);

}  // namespace kvbench

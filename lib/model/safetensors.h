#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "kernels/tensor.h"

namespace kvbench::model {

using NamedTensors = std::map<std::string, Tensor>;

constexpr size_t kLargestTensorFile = size_t{4} << 30U;

// Reads floating-point tensors as float32 on the CPU. Throws InputError "path: cause".
NamedTensors read_safetensors(const std::filesystem::path& path);
// Writes every tensor as float32.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace kvbench::model

#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace kvbench::model {

class Bundle;
class Model;

struct ModelOptions {
  std::string device = "auto";       // auto, cpu, cuda, cuda:N or several: "cuda:0,cuda:1"
  std::string dtype = "auto";        // auto, float32 or bfloat16
  int64_t threads = 0;               // 0 for every core
  std::string gpu_kernels = "auto";  // auto, aten or own
};

// That this build can use here.
int64_t gpu_count();

// Replaces "auto" and 0 by what this machine will use. Throws InputError if it has no such device.
ModelOptions resolve_options(const ModelOptions& options);

// Loads the weights to the device and checks them against the bundle's probe. Throws InputError,
// or RunError if the GPU fails or has no sound kernel for the probe.
std::shared_ptr<const Model> load_model(const Bundle& bundle, const ModelOptions& options);

}  // namespace kvbench::model

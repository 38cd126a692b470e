#pragma once

#include "support/every_press_request.h"

namespace kvbench {

// The choice of kernels holds for the whole device, until the next model is loaded.
inline std::shared_ptr<const Model> load_on_gpu(const char* file, const char* dtype,
                                                const std::string& gpu_kernels = "auto") {
  return load_model(Bundle(test_model_file(file)), {"cuda", dtype, /*threads=*/2, gpu_kernels});
}

}  // namespace kvbench

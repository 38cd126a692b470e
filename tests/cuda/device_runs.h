#pragma once

#include "support/every_press_request.h"

namespace kvbench::kernels {

// The choice of kernels holds for the whole device, until the next model is loaded.
inline std::shared_ptr<const model::Model> load_on_gpu(const char* file, const char* dtype,
                                                       const std::string& gpu_kernels = "auto") {
  return model::load_model(model::Bundle(test_model_file(file)),
                           {"cuda", dtype, /*threads=*/2, gpu_kernels});
}

}  // namespace kvbench::kernels

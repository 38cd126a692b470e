#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "kernels/tensor.h"

// Decides whether a model's weights fit, and which device gets which layers.
namespace kvbench::model {

// The weights as a bundle stores them. Reading this loads none of them.
struct StoredWeights {
  explicit StoredWeights(const std::filesystem::path& bundle);

  int64_t bytes = 0;
  int64_t element_bytes = 4;
};

// These throw InputError with both sizes if that many bytes of weights do not fit.
void require_host_memory(int64_t bytes);
void require_gpu_memory(at::ArrayRef<at::Device> gpus, int64_t bytes);

// The GPU of each layer. Each GPU gets consecutive layers in proportion to its free memory, and the
// first also holds `other_bytes`. Throws InputError if the share of one does not fit it.
std::vector<at::Device> place_layers(at::ArrayRef<at::Device> gpus,
                                     std::span<const int64_t> layer_bytes, int64_t other_bytes);

}  // namespace kvbench::model

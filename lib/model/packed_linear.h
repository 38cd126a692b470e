#pragma once

#include <torch/csrc/jit/api/method.h>

#include <span>

namespace kvbench {

// Makes the methods multiply by weights in oneDNN's layout, and frees the originals. For the few
// rows of a decode step that is up to twice as fast. Call it before their first use. It does
// nothing if libtorch lacks oneDNN, or the processor support for the type.
void pack_linear_weights(std::span<const torch::jit::Method> methods, at::ScalarType dtype);

}  // namespace kvbench

#pragma once

#include <torch/csrc/jit/api/method.h>

#include <span>

namespace kvbench::model {

// Rewrites the methods to use our kernels for linear layers, with what directly follows them, and
// for RMS norms. Their weights are packed, and the originals freed. Call it before their first use,
// while the weights are as they were stored. It does nothing where libtorch's own are better.
void use_cpu_operators(std::span<const torch::jit::Method> methods, at::ScalarType dtype);

// The tensor that an attribute holds, or held before it was packed.
at::Tensor unpacked(const c10::IValue& weight);

}  // namespace kvbench::model

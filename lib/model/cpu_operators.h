#pragma once

#include <torch/csrc/jit/api/method.h>

#include <span>

namespace kvbench::model {

// Rewrites the methods to use our kernels for experts, for RMS norms and for linear layers, fused
// with a gate or residual that follows. The weights are packed and the originals freed. Call it
// before the methods first run and before the weights are cast. It does nothing without Highway.
void use_cpu_operators(std::span<const torch::jit::Method> methods, at::ScalarType dtype);

// The tensor that an attribute holds, or held before it was packed.
at::Tensor unpacked(const c10::IValue& weight);

}  // namespace kvbench::model

#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <utility>

#include "kernels/tensor.h"

// ATen's fused attention operators, imitated on the CPU with the types, layouts, limits and quirks
// that they have on a card. Each gives the output and the log-sum-exp.
namespace kvbench::kernels {

// An operator's argument by name. Tensors are views on the CPU, with the strides that they had.
using Arguments = std::function<c10::IValue(const char*)>;

std::pair<Tensor, Tensor> imitate_flash(const Arguments& argument);
std::pair<Tensor, Tensor> imitate_efficient(const Arguments& argument);

}  // namespace kvbench::kernels

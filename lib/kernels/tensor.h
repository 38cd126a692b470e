#pragma once

// The part of ATen that the library uses, and its precompiled header. ATen/ATen.h would take four
// times as long to read; most operators are methods of Tensor anyway.
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace kvbench {

using at::Tensor;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A copy on the device of a tensor on the CPU, made without waiting for the device.
Tensor upload(const Tensor& host, at::Device device);

template <typename T>
Tensor to_tensor(std::span<const T> values, at::Device device = at::kCPU) {
  const Tensor host = at::empty({std::ssize(values)}, at::dtype<T>());
  std::ranges::copy(values, host.data_ptr<T>());
  return device.is_cpu() ? host : upload(host, device);
}

template <typename T>
Tensor to_tensor(const std::vector<T>& values, at::Device device = at::kCPU) {
  return to_tensor(std::span<const T>(values), device);
}

template <typename T>
Tensor to_bytes(std::span<const T> values, at::Device device) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return to_tensor(std::span(bytes, values.size_bytes()), device);
}

// This waits for the device.
template <typename T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor host = tensor.to(at::kCPU, c10::CppTypeToScalarType<T>()).contiguous();
  return {host.data_ptr<T>(), host.data_ptr<T>() + host.numel()};
}

// The bytes of the allocation behind a tensor, which for a view exceed those of its elements.
inline int64_t allocated_bytes(const Tensor& tensor) {
  return tensor.defined() ? static_cast<int64_t>(tensor.storage().nbytes()) : 0;
}

}  // namespace kvbench

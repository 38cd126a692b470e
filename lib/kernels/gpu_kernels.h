#pragma once

#include <map>
#include <string>

#include "kernels/device.h"
#include "kernels/kernels.h"
#include "kernels/self_check.h"

namespace kvbench::kernels {

// Sends each GPU operation to ATen or to our own kernel, as engine.gpu_kernels asks, and notes in
// the GpuLog which one ran.
class GpuKernels : public Kernels {
 public:
  // Checks the kernels that it will use. Under "auto", one that fails falls back to the other
  // backend. An operation with no working kernel throws RunError, but only when it is used.
  GpuKernels(const Accelerator& gpu, at::Device device, const std::string& setting);

  void attend(const Queries& queries, std::span<const AttentionCall> calls,
              Attention& state) const override;
  void move_rows(std::span<const RowCopy> copies) const override;
  [[nodiscard]] Tensor draw_tokens(const Tensor& logits, const Tensor& best,
                                   std::span<const Draw> draws) const override;
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override;
  [[nodiscard]] Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor norms(const Tensor& vectors) const override;
  [[nodiscard]] Tensor lag_spreads(const Tensor& vectors, int64_t lag) const override;

 private:
  struct Route {
    Backend backend = Backend::kOwn;
    bool can_fall_back = false;
    std::string fault{};  // why the operation cannot run; empty if it can
  };

  // Returns an empty string if the backend's kernel matches the reference.
  [[nodiscard]] std::string fault_of(Operation operation, Backend backend) const;
  void fall_back(Operation operation, const std::string& fault) const;
  template <typename Work>
  auto run(Operation operation, const Work& work) const;
  void attend_as(Operation operation, const Queries& queries, std::span<const AttentionCall> calls,
                 Attention& state) const;

  const Accelerator& gpu_;
  at::Device device_;
  mutable std::map<Operation, Route> routes_;
};

}  // namespace kvbench::kernels

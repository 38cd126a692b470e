#pragma once

#include <map>
#include <string>

#include "kernels/device.h"
#include "kernels/kernels.h"
#include "kernels/self_check.h"

namespace kvbench::kernels {

// Sends each operation of a GPU to ATen or to our own kernel, as engine.gpu_kernels asks, and notes
// in the GpuLog which one ran.
class GpuKernels : public Kernels {
 public:
  // Checks the kernels that it will use. Under "auto", one that fails gives way to the other
  // side's. An operation that is left with no sound kernel throws RunError, but only when it is
  // used.
  GpuKernels(const Accelerator& gpu, at::Device device, const std::string& setting);

  void attend(const Queries& queries, std::span<const AttentionJob> jobs,
              Attention& state) const override;
  [[nodiscard]] Tensor make_view(const Tensor& flags, at::Device device) const override;
  void move_rows(std::span<const RowCopy> copies) const override;
  [[nodiscard]] Tensor rotate(const Tensor& vectors, const Tensor& cos,
                              const Tensor& sin) const override;
  [[nodiscard]] Tensor quantize(const Tensor& rows, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor dequantize(const Tensor& codes, const CodeRanges& ranges) const override;
  [[nodiscard]] Tensor norms(const Tensor& vectors) const override;
  [[nodiscard]] Tensor lag_spreads(const Tensor& vectors, int64_t lag) const override;

 private:
  struct Route {
    KernelSide side = KernelSide::kOwn;
    bool can_give_way = false;
    std::string fault{};  // why the operation cannot run; empty if it can
  };

  // Empty if the side's kernel matches its reference.
  [[nodiscard]] std::string fault_of(Operation operation, KernelSide side) const;
  void give_way(Operation operation, const std::string& fault) const;
  template <typename Call>
  auto run(Operation operation, const Call& call) const;
  void attend_as(Operation operation, const Queries& queries, std::span<const AttentionJob> jobs,
                 Attention& state) const;

  const Accelerator& gpu_;
  at::Device device_;
  mutable std::map<Operation, Route> routes_;
};

}  // namespace kvbench::kernels

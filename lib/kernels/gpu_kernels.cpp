#include "kernels/gpu_kernels.h"

#include <c10/core/DeviceGuard.h>

#include "base/errors.h"
#include "kernels/gpu_log.h"

namespace kvbench::kernels {
namespace {

std::string describe(Operation operation, Backend backend) {
  return fmt::format("{} kernel for {}", backend == Backend::kOwn ? "kvbench's own" : "ATen's",
                     name_of(operation));
}

}  // namespace

GpuKernels::GpuKernels(const Accelerator& gpu, at::Device device, const std::string& setting)
    : gpu_(gpu), device_(device) {
  for (const Operation operation : kGpuOperations) {
    // ATen's attention uses the tensor cores. Elsewhere we need one launch where ATen needs many.
    const bool is_auto = setting == "auto";
    const bool takes_aten = is_auto ? operation == Operation::kAttention : setting == "aten";
    Route& route = routes_[operation] = {takes_aten ? Backend::kAten : Backend::kOwn, is_auto};
    const std::string fault = fault_of(operation, route.backend);
    if (!fault.empty()) fall_back(operation, fault);
  }
}

std::string GpuKernels::fault_of(Operation operation, Backend backend) const {
  const std::string failure =
      first_failure(check_operation(operation, gpu_.kernels(backend), device_, kQuickRounds));
  if (failure.empty()) return "";
  std::string fault = fmt::format("{} failed its check: {}", describe(operation, backend), failure);
  if (gpu_.fatal_error().empty()) return fault;
  throw RunError("{}; that left the GPU unusable, so run again with engine.gpu_kernels set to {}",
                 fault, backend == Backend::kOwn ? "aten" : "own");
}

void GpuKernels::fall_back(Operation operation, const std::string& fault) const {
  Route& route = routes_.at(operation);
  if (!std::exchange(route.can_fall_back, false)) {
    route.fault = fault + "; see kvbench doctor, or set engine.gpu_kernels to auto";
    return;
  }
  route.backend = route.backend == Backend::kOwn ? Backend::kAten : Backend::kOwn;
  if (const std::string other = fault_of(operation, route.backend); !other.empty()) {
    route.fault = fmt::format("{}, and {}; see kvbench doctor", fault, other);
    return;
  }
  gpu_log().warn(fmt::format("{}; {} takes its place", fault, describe(operation, route.backend)));
}

template <typename Work>
auto GpuKernels::run(Operation operation, const Work& work) const {
  // Our kernels are launched on the current device.
  const c10::DeviceGuard guard(device_);
  const Route& route = routes_.at(operation);
  while (route.fault.empty()) {
    try {
      auto result = work(gpu_.kernels(route.backend));
      gpu_log().ran[name_of(operation)].insert(name_of(route.backend));
      return result;
    } catch (const std::exception& error) {
      if (route.backend != Backend::kOwn || !route.can_fall_back || is_device_fault(error)) throw;
      fall_back(operation, fmt::format("{} cannot be launched: {}",
                                       describe(operation, route.backend), first_line_of(error)));
    }
  }
  throw RunError("{}", route.fault);
}

void GpuKernels::attend_as(Operation operation, const Queries& queries,
                           std::span<const AttentionCall> calls, Attention& state) const {
  if (calls.empty()) return;
  // Our attention can fail halfway through its launches, so a fallback needs the state intact.
  const Route& route = routes_.at(operation);
  state = run(operation, [&](const Kernels& kernels) {
    Attention changed = state;
    if (route.backend == Backend::kOwn && route.can_fall_back) {
      changed.output = state.output.clone();
      changed.log_sum_exp = state.log_sum_exp.clone();
    }
    kernels.attend(queries, calls, changed);
    return changed;
  });
}

void GpuKernels::attend(const Queries& queries, std::span<const AttentionCall> calls,
                        Attention& state) const {
  // A prefill uses one kernel whatever statistics are wanted, so no cell alters another's rounding.
  std::vector<AttentionCall> plain;
  std::vector<AttentionCall> with_weights;
  for (const AttentionCall& call : calls) {
    // Neither backend has a mask for each query head, so plain tensor operations serve a reader.
    if (call.pages.flags.defined()) {
      Kernels::attend(queries, {&call, 1}, state);
      continue;
    }
    const bool wants_weights = call.column_sums.defined() || state.entropy.defined();
    (wants_weights && call.order != KeyOrder::kPrefill ? with_weights : plain).push_back(call);
  }
  attend_as(Operation::kAttention, queries, plain, state);
  attend_as(Operation::kAttentionWeights, queries, with_weights, state);
}

void GpuKernels::move_rows(std::span<const RowCopy> copies) const {
  run(Operation::kRowMoves, [&](const Kernels& kernels) {
    kernels.move_rows(copies);
    return true;
  });
}

Tensor GpuKernels::draw_tokens(const Tensor& logits, const Tensor& best,
                               std::span<const Draw> draws) const {
  return run(Operation::kSampling,
             [&](const Kernels& backend) { return backend.draw_tokens(logits, best, draws); });
}

Tensor GpuKernels::rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) const {
  return run(Operation::kRope,
             [&](const Kernels& backend) { return backend.rotate(vectors, cos, sin); });
}

Tensor GpuKernels::quantize(const Tensor& rows, const CodeRanges& ranges) const {
  return run(Operation::kQuantize,
             [&](const Kernels& backend) { return backend.quantize(rows, ranges); });
}

Tensor GpuKernels::dequantize(const Tensor& codes, const CodeRanges& ranges) const {
  return run(Operation::kDequantize,
             [&](const Kernels& backend) { return backend.dequantize(codes, ranges); });
}

Tensor GpuKernels::norms(const Tensor& vectors) const {
  return run(Operation::kKeyNorms, [&](const Kernels& backend) { return backend.norms(vectors); });
}

Tensor GpuKernels::lag_spreads(const Tensor& vectors, int64_t lag) const {
  return run(Operation::kLagKvScores,
             [&](const Kernels& backend) { return backend.lag_spreads(vectors, lag); });
}

}  // namespace kvbench::kernels

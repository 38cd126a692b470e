#include "kernels/gpu_kernels.h"

#include "base/errors.h"
#include "kernels/gpu_log.h"

namespace kvbench::kernels {
namespace {

std::string describe(Operation operation, KernelSide side) {
  return fmt::format("{} kernel for {}", side == KernelSide::kOwn ? "kvbench's own" : "ATen's",
                     name_of(operation));
}

}  // namespace

GpuKernels::GpuKernels(const Accelerator& gpu, at::Device device, const std::string& setting)
    : gpu_(gpu), device_(device) {
  for (const Operation operation : kGpuOperations) {
    // ATen's attention uses the tensor cores. For the rest, ours take one launch and ATen's many.
    const bool is_auto = setting == "auto";
    const bool takes_aten = is_auto ? operation == Operation::kAttention : setting == "aten";
    Route& route =
        routes_[operation] = {takes_aten ? KernelSide::kAten : KernelSide::kOwn, is_auto};
    const std::string fault = fault_of(operation, route.side);
    if (!fault.empty()) give_way(operation, fault);
  }
}

std::string GpuKernels::fault_of(Operation operation, KernelSide side) const {
  const std::string failure =
      first_failure(check_operation(operation, gpu_.kernels(side), device_, kQuickRounds));
  if (failure.empty()) return "";
  std::string fault = fmt::format("{} failed its check: {}", describe(operation, side), failure);
  if (gpu_.fatal_error().empty()) return fault;
  throw RunError("{}; that left the GPU unusable, so run again with engine.gpu_kernels set to {}",
                 fault, side == KernelSide::kOwn ? "aten" : "own");
}

void GpuKernels::give_way(Operation operation, const std::string& fault) const {
  Route& route = routes_.at(operation);
  if (!std::exchange(route.can_give_way, false)) {
    route.fault = fault + "; see kvbench doctor, or set engine.gpu_kernels to auto";
    return;
  }
  route.side = route.side == KernelSide::kOwn ? KernelSide::kAten : KernelSide::kOwn;
  if (const std::string other = fault_of(operation, route.side); !other.empty()) {
    route.fault = fmt::format("{}, and {}; see kvbench doctor", fault, other);
    return;
  }
  gpu_log().warn(fmt::format("{}; {} takes its place", fault, describe(operation, route.side)));
}

template <typename Call>
auto GpuKernels::run(Operation operation, const Call& call) const {
  const Route& route = routes_.at(operation);
  while (route.fault.empty()) {
    try {
      auto result = call(gpu_.kernels(route.side));
      gpu_log().ran[name_of(operation)].insert(name_of(route.side));
      return result;
    } catch (const std::exception& error) {
      if (route.side != KernelSide::kOwn || !route.can_give_way || is_device_fault(error)) throw;
      give_way(operation, fmt::format("{} cannot be launched: {}", describe(operation, route.side),
                                      first_line_of(error)));
    }
  }
  throw RunError("{}", route.fault);
}

void GpuKernels::attend_as(Operation operation, const Queries& queries,
                           std::span<const AttentionJob> jobs, Attention& state) const {
  if (jobs.empty()) return;
  // Our attention takes several launches, and may have changed the state when one of them fails.
  const Route& route = routes_.at(operation);
  state = run(operation, [&](const Kernels& kernels) {
    Attention changed = state;
    if (route.side == KernelSide::kOwn && route.can_give_way) {
      changed.output = state.output.clone();
      changed.log_sum_exp = state.log_sum_exp.clone();
    }
    kernels.attend(queries, jobs, changed);
    return changed;
  });
}

void GpuKernels::attend(const Queries& queries, std::span<const AttentionJob> jobs,
                        Attention& state) const {
  // A prefill takes one route whatever is asked of it, so that no cell changes another's rounding.
  std::vector<AttentionJob> plain;
  std::vector<AttentionJob> weighed;
  for (const AttentionJob& job : jobs) {
    const bool wants_weights = job.column_sums.defined() || state.entropy.defined();
    (wants_weights && job.order != KeyOrder::kPrefill ? weighed : plain).push_back(job);
  }
  attend_as(Operation::kAttention, queries, plain, state);
  attend_as(Operation::kAttentionWeights, queries, weighed, state);
}

Tensor GpuKernels::make_view(const Tensor& flags, at::Device device) const {
  return gpu_.kernels(KernelSide::kAten).make_view(flags, device);
}

void GpuKernels::move_rows(std::span<const RowCopy> copies) const {
  run(Operation::kRowMoves, [&](const Kernels& kernels) {
    kernels.move_rows(copies);
    return true;
  });
}

Tensor GpuKernels::rotate(const Tensor& vectors, const Tensor& cos, const Tensor& sin) const {
  return run(Operation::kRope, [&](const Kernels& side) { return side.rotate(vectors, cos, sin); });
}

Tensor GpuKernels::quantize(const Tensor& rows, const CodeRanges& ranges) const {
  return run(Operation::kQuantize,
             [&](const Kernels& side) { return side.quantize(rows, ranges); });
}

Tensor GpuKernels::dequantize(const Tensor& codes, const CodeRanges& ranges) const {
  return run(Operation::kDequantize,
             [&](const Kernels& side) { return side.dequantize(codes, ranges); });
}

Tensor GpuKernels::norms(const Tensor& vectors) const {
  return run(Operation::kKeyNorms, [&](const Kernels& side) { return side.norms(vectors); });
}

Tensor GpuKernels::lag_spreads(const Tensor& vectors, int64_t lag) const {
  return run(Operation::kLagKvScores,
             [&](const Kernels& side) { return side.lag_spreads(vectors, lag); });
}

}  // namespace kvbench::kernels

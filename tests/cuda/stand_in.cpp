#include "cuda/stand_in.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <cstring>
#include <set>

#include "cuda/emulation.h"
#include "cuda/fused_attention.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"

namespace kvbench::kernels {
namespace {

constexpr at::DeviceType kType = at::DeviceType::PrivateUse1;
using Bytes = std::shared_ptr<char[]>;

// A captured CUDA graph: its work, and its memory, which nothing else may reuse.
struct CapturedGraph {
  std::vector<std::function<void()>> steps;
  std::vector<Bytes> memory;
};
CapturedGraph* capturing = nullptr;
// Copies inside an operator are only how the stand-in works, so they do not count as waits.
bool in_operator = false;

void wait_for_device() {
  TORCH_CHECK(capturing == nullptr, "captured work must not wait for the device");
  ++stand_in().waits;
}

void count_launch() {
  ++stand_in().launches;
  if (capturing != nullptr) ++stand_in().captured_launches;
}

int64_t room_on(at::DeviceIndex index) {
  const StandIn& all = stand_in();
  return std::min(all.capacity - all.held,
                  all.own_capacities.at(index) - all.held_by_device.at(index));
}

struct Memory : at::Allocator {
  explicit Memory(at::DeviceIndex own) : index(own) {}

  at::DataPtr allocate(size_t size) override {
    StandIn& device = stand_in();
    const auto count = static_cast<int64_t>(size);
    if (count > room_on(index)) {
      ++device.refusals;
      TORCH_CHECK_WITH(OutOfMemoryError, false, "the stand-in is out of memory");
    }
    device.most_held = std::max(device.most_held, device.held += count);
    device.held_by_device.at(index) += count;
    const bool is_real = device.pretence == nullptr;
    // Real memory starts as NaN.
    void* const start =
        is_real ? std::memset(new char[size], 0xff, size) : device.pretence->address_for(size);
    const Bytes bytes(static_cast<char*>(start), [count, is_real, own = index](const char* data) {
      stand_in().held_by_device.at(own) -= count;
      stand_in().held -= count;
      if (is_real) delete[] data;
    });
    if (is_real && capturing != nullptr) capturing->memory.push_back(bytes);
    return {bytes.get(), new Bytes(bytes), [](void* owner) { delete static_cast<Bytes*>(owner); },
            at::Device(kType, index)};
  }

  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }

  at::DeviceIndex index;
};

Memory* memory_of(std::optional<at::Device> device) {
  static std::array<Memory, StandIn::kMostDevices> memories{Memory(0), Memory(1), Memory(2),
                                                            Memory(3)};
  return &memories.at(device && device->has_index() ? device->index() : 0);
}

Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

void require_alive() {
  if (stand_in().fatal_error.empty()) return;
  throw c10::AcceleratorError({}, 700, "CUDA error: " + stand_in().fatal_error);
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  require_alive();
  const auto copy = [=] { on_host(target).copy_(on_host(source)); };
  if (in_operator) {
    copy();
    return target;
  }
  if (!source.is_cpu() && !target.is_cpu() && source.device() != target.device()) {
    stand_in().crossings.push_back(source.sizes().vec());
  }
  if (target.is_cpu() || (source.is_cpu() && !non_blocking)) wait_for_device();
  TORCH_CHECK(capturing == nullptr || !source.is_cpu(), "captured work must not read the host");
  if (source.is_cpu()) ++stand_in().uploads;
  if (!source.is_cpu() && !target.is_cpu()) count_launch();
  if (stand_in().pretence != nullptr) {
    stand_in().pretence->copy(source, target);
    return target;
  }
  copy();
  if (capturing != nullptr) capturing->steps.emplace_back(copy);
  return target;
}

void require_one_device(const c10::OperatorHandle& op, const c10::IValue& argument,
                        std::optional<at::Device>& device) {
  if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) require_one_device(op, item, device);
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return;
  const Tensor& tensor = argument.toTensor();
  if (tensor.is_cpu() && tensor.dim() == 0) return;
  TORCH_CHECK(!tensor.is_cpu(), op.schema().name(), " mixes tensors of the CPU and the device");
  TORCH_CHECK(device.value_or(tensor.device()) == tensor.device(), op.schema().name(),
              " mixes tensors of two devices");
  device = tensor.device();
}

using Operator = void (*)(const c10::OperatorHandle&, torch::jit::Stack&);

void run_now(Operator run, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  struct Inside {
    bool before = std::exchange(in_operator, true);
    ~Inside() { in_operator = before; }
  };
  const Inside inside;
  run(op, stack);
}

// During a capture an operator must have no effect, and its inputs are not yet filled. It runs only
// if the shapes of its results are needed, and then with zeros for indices, which are in range.
void run_for_shapes(Operator run, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  torch::jit::Stack written;
  for (size_t i = 0; i < declared.size(); ++i) {
    c10::IValue& argument = torch::jit::peek(stack, i, declared.size());
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const Tensor tensor = argument.toTensor();
    if (declared[i].alias_info() != nullptr && declared[i].alias_info()->isWrite()) {
      if (tensor.numel() > 0) written.emplace_back(tensor);
    } else if (!tensor.is_floating_point() && !tensor.is_cpu()) {
      argument = at::empty_like(tensor);
      on_host(argument.toTensor()).zero_();
    }
  }
  if (written.empty()) {
    run_now(run, op, stack);
    return;
  }
  torch::jit::drop(stack, declared.size());
  stack.insert(stack.end(), written.begin(), written.end());
}

template <Operator run>
void run_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> kWaiting{"aten::_local_scalar_dense", "aten::equal",
                                              "aten::masked_select", "aten::nonzero"};
  if (stand_in().before_operator) stand_in().before_operator(op.schema().name());
  require_alive();
  const auto given = torch::jit::last(*stack, op.schema().arguments().size());
  std::optional<at::Device> device;
  for (const c10::IValue& argument : given) require_one_device(op, argument, device);
  if (kWaiting.contains(op.schema().name())) wait_for_device();
  count_launch();
  if (stand_in().pretence != nullptr) {
    stand_in().pretence->run(op, *stack);
    return;
  }
  if (capturing == nullptr) {
    run_now(run, op, *stack);
    return;
  }
  const torch::jit::Stack arguments = given.vec();
  run_for_shapes(run, op, *stack);
  const torch::jit::Stack results = torch::jit::last(*stack, op.schema().returns().size()).vec();
  capturing->steps.emplace_back([=] {
    torch::jit::Stack again = arguments;
    run_now(run, op, again);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].isTensor()) on_host(results[i].toTensor()).copy_(on_host(again[i].toTensor()));
    }
  });
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  at::native::cpu_fallback(op, &stack, /*error_on_views=*/true);
}

void fused_attention(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Arguments argument = [&](const char* name) {
    const c10::IValue& given = torch::jit::peek(stack, schema.argumentIndexWithName(name).value(),
                                                schema.arguments().size());
    return given.isTensor() ? c10::IValue(on_host(given.toTensor())) : given;
  };
  const bool is_flash = schema.name() == "aten::_flash_attention_forward";
  const auto [output, log_sum_exp] = (is_flash ? imitate_flash : imitate_efficient)(argument);
  if (is_flash) {
    ++(argument("cum_seq_q").isNone() ? stand_in().dense_flash_calls
                                      : stand_in().ragged_flash_calls);
  } else {
    ++stand_in().efficient_calls;
  }
  const at::Device device =
      torch::jit::peek(stack, 0, schema.arguments().size()).toTensor().device();
  torch::jit::drop(stack, schema.arguments().size());
  torch::jit::push(stack, output.to(device), log_sum_exp.to(device));
  for (const c10::Argument& unused : std::span(schema.returns()).subspan(2)) {
    const bool is_tensor = unused.type()->kind() == c10::TypeKind::TensorType;
    stack.push_back(is_tensor ? c10::IValue(at::empty({0}, at::device(device))) : c10::IValue(0));
  }
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(size, stride, memory_of(device),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, memory_of(device),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), /*non_blocking=*/false);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("resize_", at::native::resize_);
  library.impl("view", at::native::view);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  for (const char* name : {"_flash_attention_forward", "_efficient_attention_forward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_operator<fused_attention>>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_operator<run_on_cpu>>());
}

struct Hooks : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool hasPrimaryContext(at::DeviceIndex /*index*/) const override { return true; }
};

struct StandInAccelerator : Accelerator {
  StandInAccelerator() {
    static const c10::impl::NoOpDeviceGuardImpl<kType> kGuard;
    c10::impl::registerDeviceGuard(kType, &kGuard);
    at::SetAllocator(kType, memory_of({}));
    static Hooks hooks;
    at::RegisterPrivateUse1HooksInterface(&hooks);
    install_accelerator(this);
  }

  [[nodiscard]] at::DeviceType type() const override { return kType; }
  [[nodiscard]] const Kernels& kernels(Backend backend) const override {
    static const cuda::CudaKernels kEmulated([] { return cuda::Stream(); });
    static const aten::AtenKernels kAten;
    if (backend == Backend::kAten) {
      return stand_in().aten_kernels == nullptr ? kAten : *stand_in().aten_kernels;
    }
    return stand_in().own_kernels == nullptr ? kEmulated : *stand_in().own_kernels;
  }
  [[nodiscard]] int64_t device_count() const override { return stand_in().devices; }
  [[nodiscard]] std::string describe(at::Device /*device*/) const override { return "a stand-in"; }
  void select(at::Device /*device*/) override {}
  [[nodiscard]] int64_t spare_bytes(at::Device device) const override {
    return room_on(device.index());
  }
  void release_cached_memory() override {}
  [[nodiscard]] std::string fatal_error() const override { return stand_in().fatal_error; }

  std::function<void()> capture(const std::function<void()>& work) override {
    const auto graph = std::make_shared<CapturedGraph>();
    {
      const Setting active(capturing, graph.get());
      const Setting shown(stand_in().is_capturing, true);
      work();
    }
    return [graph] {
      ++stand_in().graph_launches;
      for (const auto& step : graph->steps) step();
    };
  }
};
StandInAccelerator installed;

}  // namespace

StandIn& stand_in() {
  static StandIn device;
  return device;
}

void cuda::enqueue(std::function<void()> work) {
  ++stand_in().own_launches;
  count_launch();
  if (stand_in().pretence != nullptr) return;
  if (capturing == nullptr) {
    work();
  } else {
    capturing->steps.push_back(std::move(work));
  }
}

}  // namespace kvbench::kernels

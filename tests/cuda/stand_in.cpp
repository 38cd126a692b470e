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
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"

namespace kvbench {
namespace {

constexpr at::DeviceType kType = at::DeviceType::PrivateUse1;
using Bytes = std::shared_ptr<char[]>;

// A captured graph: its work, and its memory, which nothing else may reuse.
struct Tape {
  std::vector<std::function<void()>> steps;
  std::vector<Bytes> memory;
};
Tape* capturing = nullptr;
bool in_operator =
    false;  // whose copies to and from the CPU are only the stand-in's way of working

void wait_for_device() {
  TORCH_CHECK(capturing == nullptr, "captured work must not wait for the device");
  ++stand_in().waits;
}

struct Memory : at::Allocator {
  at::DataPtr allocate(size_t size) override {
    StandIn& device = stand_in();
    const auto count = static_cast<int64_t>(size);
    if (count > device.capacity - device.held) {
      ++device.refusals;
      TORCH_CHECK_WITH(OutOfMemoryError, false, "the stand-in is out of memory");
    }
    device.most_held = std::max(device.most_held, device.held += count);
    const Bytes bytes(new char[size], [count](const char* data) {
      stand_in().held -= count;
      delete[] data;
    });
    std::memset(bytes.get(), 0xff, size);  // NaN
    if (capturing != nullptr) capturing->memory.push_back(bytes);
    return {bytes.get(), new Bytes(bytes), [](void* owner) { delete static_cast<Bytes*>(owner); },
            at::Device(kType, 0)};
  }

  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }
};
Memory memory;

Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  const auto copy = [=] { on_host(target).copy_(on_host(source)); };
  if (in_operator) {
    copy();
    return target;
  }
  if (target.is_cpu() || (source.is_cpu() && !non_blocking)) wait_for_device();
  TORCH_CHECK(capturing == nullptr || !source.is_cpu(), "captured work must not read the host");
  copy();
  if (capturing != nullptr) cuda::enqueue(copy);
  return target;
}

void require_one_device(const c10::OperatorHandle& op, const c10::IValue& argument) {
  if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) require_one_device(op, item);
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return;
  TORCH_CHECK(!argument.toTensor().is_cpu() || argument.toTensor().dim() == 0, op.schema().name(),
              " mixes tensors of the CPU and the device");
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

// While capturing it runs as well, on whatever its inputs hold, to learn the shapes of its results.
template <Operator run>
void run_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> kWaiting{"aten::_local_scalar_dense", "aten::equal",
                                              "aten::masked_select", "aten::nonzero"};
  const torch::jit::Stack arguments =
      torch::jit::last(*stack, op.schema().arguments().size()).vec();
  for (const c10::IValue& argument : arguments) require_one_device(op, argument);
  if (kWaiting.contains(op.schema().name())) wait_for_device();
  run_now(run, op, *stack);
  if (capturing == nullptr) return;
  const torch::jit::Stack results = torch::jit::last(*stack, op.schema().returns().size()).vec();
  cuda::enqueue([=] {
    torch::jit::Stack again = arguments;
    run_now(run, op, again);
    for (size_t i = 0; i < results.size(); ++i) {
      on_host(results[i].toTensor()).copy_(on_host(again[i].toTensor()));
    }
  });
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  at::native::cpu_fallback(op, &stack, /*error_on_views=*/true);
}

// With the types, layouts and limits that the real operator has.
void flash_attention(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto argument = [&](const char* name) {
    const size_t first = stack.size() - op.schema().arguments().size();
    return stack[first + op.schema().argumentIndexWithName(name).value()];
  };
  const Tensor query = argument("query").toTensor();
  const auto by_head = [&](const char* name) {
    const Tensor rows = argument(name).toTensor();
    TORCH_CHECK(rows.scalar_type() == at::kBFloat16 && rows.dim() == 4 && rows.stride(3) == 1 &&
                rows.size(3) % 8 == 0 && rows.size(3) <= 256);
    return rows.cpu()
        .to(at::kFloat)
        .repeat_interleave(query.size(2) / rows.size(2), 2)
        .transpose(1, 2);
  };
  TORCH_CHECK(argument("is_causal").toBool() && argument("cum_seq_q").isNone());
  const Tensor logits =
      by_head("query").matmul(by_head("key").mT()).mul(argument("scale").toDouble());
  const Tensor future = at::ones({logits.size(2), logits.size(3)}, at::kBool)
                            .triu(1 + logits.size(3) - logits.size(2));
  logits.masked_fill_(future, -kInfinity);
  const Tensor output = logits.softmax(3).matmul(by_head("value")).transpose(1, 2).contiguous();
  torch::jit::drop(stack, op.schema().arguments().size());
  const Tensor unused = query.new_empty({0});
  torch::jit::push(stack, output.to(query.options()), logits.logsumexp(3).to(query.device()),
                   unused, unused, unused);
  ++stand_in().flash_calls;
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(size, stride, &memory,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &memory,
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
  library.impl("_flash_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<run_operator<flash_attention>>());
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
    at::SetAllocator(kType, &memory);
    static Hooks hooks;
    at::RegisterPrivateUse1HooksInterface(&hooks);
    install_accelerator(this);
  }

  [[nodiscard]] at::DeviceType type() const override { return kType; }
  [[nodiscard]] const Kernels& kernels() const override {
    static const cuda::CudaKernels kEmulated([] { return cuda::Stream(); });
    return stand_in().other_kernels == nullptr ? kEmulated : *stand_in().other_kernels;
  }
  [[nodiscard]] int64_t device_count() const override { return stand_in().devices; }
  [[nodiscard]] std::string describe(at::Device /*device*/) const override { return "a stand-in"; }
  void select(at::Device /*device*/) override {}
  [[nodiscard]] int64_t free_bytes(at::Device /*device*/) const override {
    return stand_in().capacity - stand_in().held;
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    const auto tape = std::make_shared<Tape>();
    {
      const std::shared_ptr<void> stop(nullptr, [](void* /*nothing*/) { capturing = nullptr; });
      capturing = tape.get();
      work();
    }
    return [tape] {
      ++stand_in().replays;
      for (const auto& step : tape->steps) step();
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
  if (capturing == nullptr) {
    work();
  } else {
    capturing->steps.push_back(std::move(work));
  }
}

}  // namespace kvbench

#include "host/idle_device.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <bit>
#include <cstring>

namespace kvbench::kernels {
namespace {

using Values = std::vector<c10::IValue>;

constexpr size_t kAddresses = size_t{1} << 37U;
constexpr size_t kRandomBytes = size_t{1} << 22U;

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// Appends all that the shapes of an operator's results can depend on.
void add_to_key(const c10::IValue& value, std::vector<int64_t>& key) {
  if (value.isTensor() && value.toTensor().defined()) {
    const Tensor& tensor = value.toTensor();
    key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
    key.push_back(static_cast<int64_t>(tensor.scalar_type()));
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) add_to_key(item, key);
  } else if (value.isScalar()) {
    key.push_back(std::bit_cast<int64_t>(value.toScalar().toDouble()));
  }
  key.push_back(-1);
}

// Zeros on the CPU, in place of each tensor.
c10::IValue as_zeros(const c10::IValue& value) {
  if (value.isList()) {
    const c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(as_zeros(item));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const Tensor& tensor = value.toTensor();
  const at::TensorOptions options = tensor.options().device(at::kCPU);
  return tensor.numel() == 0 ? at::empty(tensor.sizes(), options)
                             : at::zeros({}, options).expand(tensor.sizes());
}

// Learns the shapes of an operator's results by running it on the CPU.
Values results_on_cpu(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  Values stack;
  for (const c10::IValue& argument : arguments) stack.push_back(as_zeros(argument));
  op.callBoxed(stack);
  for (c10::IValue& result : stack) {
    if (result.isTensor()) result = result.toTensor().to(at::kMeta);
  }
  return stack;
}

// The CPU has no fused attention operators. Their first two results are the only ones read.
Values attention_results(const c10::FunctionSchema& schema, const Tensor& queries) {
  const bool is_padded = schema.name() == "aten::_efficient_attention_forward";
  std::vector<int64_t> shape = queries.transpose(-3, -2).select(-1, 0).sizes().vec();
  if (is_padded) shape.back() = (shape.back() + 31) / 32 * 32;
  Values results{queries.new_empty(queries.sizes()), queries.new_empty(shape, at::kFloat)};
  for (const c10::Argument& unused : std::span(schema.returns()).subspan(2)) {
    const bool is_tensor = unused.type()->kind() == c10::TypeKind::TensorType;
    results.push_back(is_tensor ? c10::IValue(Tensor()) : c10::IValue(0));
  }
  return results;
}

// CUDA has one kernel for this, where other devices get several operators.
void fused_rms_norm(const c10::OperatorHandle& op, Values* stack) {
  const Tensor hidden = torch::jit::peek(*stack, 0, op.schema().arguments().size()).toTensor();
  torch::jit::drop(*stack, op.schema().arguments().size());
  torch::jit::push(*stack, at::empty_like(hidden), Tensor());
  ++stand_in().launches;
  if (stand_in().is_capturing) ++stand_in().captured_launches;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_fused_rms_norm", torch::CppFunction::makeFromBoxedFunction<fused_rms_norm>());
}

}  // namespace

IdleDevice::IdleDevice()
    : memory_(static_cast<char*>(mmap(nullptr, 2 * kAddresses, PROT_NONE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  TORCH_CHECK(memory_ != MAP_FAILED, "there is no address space for the device");
  while (random_bytes_.size() < 2 * kRandomBytes) {
    random_bytes_.push_back(random_.below(256));
    random_bools_.push_back(random_.below(2));
  }
}

void* IdleDevice::address_for(size_t bytes) {
  constexpr size_t kAlignment = 512;
  return memory_ +
         std::exchange(used_, (used_ + (bytes / kAlignment + 1) * kAlignment) % kAddresses);
}

void IdleDevice::run(const c10::OperatorHandle& op, Values& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, schema.arguments().size());
  Values results;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_written(schema.arguments()[i])) results.push_back(arguments[i]);
  }
  // ATen allocates the results of most operators before they reach a device.
  if (schema.name().ends_with("_attention_forward")) {
    results = attention_results(schema, arguments[0].toTensor());
  } else if (results.empty() || results[0].toTensor().numel() == 0) {
    std::vector<int64_t> key{std::bit_cast<int64_t>(&schema)};
    for (const c10::IValue& argument : arguments) add_to_key(argument, key);
    Values& known = results_[key];
    if (known.empty()) known = results_on_cpu(op, arguments);
    for (size_t i = 0; i < known.size(); ++i) {
      if (schema.is_mutable()) {
        results.at(i).toTensor().resize_(known[i].toTensor().sizes());
      } else if (known[i].isTensor()) {
        const Tensor& like = known[i].toTensor();
        results.emplace_back(at::empty(like.sizes(), like.options().device(at::kPrivateUse1)));
      } else {
        results.push_back(known[i]);
      }
    }
  }
  torch::jit::drop(stack, arguments.size());
  std::ranges::move(results, std::back_inserter(stack));
}

void IdleDevice::copy(const Tensor& source, const Tensor& target) {
  if (source.is_cpu()) {
    // An upload to a real GPU goes through a copy in pinned memory.
    std::ignore = source.clone();
  } else if (target.is_cpu()) {
    const at::ScalarType type = target.scalar_type();
    if (type != at::kBool && type != at::kByte) {
      target.zero_();
      return;
    }
    const uint8_t* const random = (type == at::kBool ? random_bools_ : random_bytes_).data();
    for (size_t done = 0; done < target.nbytes(); done += kRandomBytes) {
      std::memcpy(static_cast<char*>(target.data_ptr()) + done,
                  random + random_.below(kRandomBytes),
                  std::min(kRandomBytes, target.nbytes() - done));
    }
  }
}

}  // namespace kvbench::kernels

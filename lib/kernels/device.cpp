#include "kernels/device.h"

#include <c10/util/ScopeExit.h>

#include <charconv>
#include <cstring>
#include <map>
#include <ranges>

#include "base/errors.h"
#include "base/utf8.h"
#include "kernels/cpu/kernels.h"
#include "kernels/gpu_kernels.h"
#include "kernels/gpu_log.h"

namespace kvbench::kernels {
namespace {

Accelerator* installed = nullptr;
std::map<at::DeviceIndex, GpuKernels> started_kernels;
bool uses_graphs = true;

// A CUDA graph cannot read temporary host memory. What the captured work uploads never changes, so
// it is gathered in one buffer, which is sent once and lives as long as the graph.
struct UploadArena {
  Tensor host;  // undefined during the eager run, which only counts the bytes
  Tensor device;
  int64_t used = 0;

  Tensor place(const Tensor& source) {
    constexpr int64_t kAlignment = 16;
    const auto bytes = static_cast<int64_t>(source.nbytes());
    const int64_t start = std::exchange(used, used + (bytes / kAlignment + 1) * kAlignment);
    if (!host.defined()) return {};
    TORCH_CHECK(used <= host.numel(), "the capture uploaded more than the eager run");
    std::memcpy(host.data_ptr<uint8_t>() + start, source.const_data_ptr(), bytes);
    return device.narrow(0, start, bytes).view(source.scalar_type()).view(source.sizes());
  }
};

thread_local UploadArena* active_arena = nullptr;

}  // namespace

void install_accelerator(Accelerator* accelerator) { installed = accelerator; }

Accelerator* accelerator() { return installed; }

const Kernels& kernels_of(at::Device device) {
  static const cpu::CpuKernels kCpu;
  if (device.is_cpu()) return kCpu;
  const auto found = started_kernels.find(device.index());
  TORCH_CHECK(found != started_kernels.end() && installed->type() == device.type(),
              "no kernels for ", device);
  return found->second;
}

void start_gpus(at::ArrayRef<at::Device> devices, const std::string& gpu_kernels) {
  gpu_log() = {};
  for (const at::Device device : devices) {
    installed->select(device);
    started_kernels.erase(device.index());
    started_kernels.try_emplace(device.index(), *installed, device, gpu_kernels);
  }
  uses_graphs = devices.size() == 1;
  if (!uses_graphs) return;
  const std::string failure =
      first_failure(check_operation(Operation::kCudaGraphs, kernels_of(devices[0]), devices[0], 1));
  require_live_device();
  if (!failure.empty()) stop_capturing(failure);
}

bool is_memory_shortage(const std::exception& error) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return true;
  // The allocator, the runtime and the driver say "out of memory", and cuBLAS, cuSOLVER and cuDNN
  // give a status. If cuBLAS finds no memory as it starts, it only names the function that failed.
  const std::string_view text = error.what();
  return !started_kernels.empty() &&
         std::ranges::any_of(std::array{"out of memory", "_STATUS_ALLOC_FAILED", "cublasCreate"},
                             [&](const char* words) { return text.find(words) != text.npos; });
}

bool is_device_fault(const std::exception& error) {
  return is_memory_shortage(error) || (installed != nullptr && !installed->fatal_error().empty());
}

std::string first_line_of(const std::exception& error) {
  // TorchScript puts its traceback before the cause.
  constexpr std::string_view kCauseMark = "\nRuntimeError: ";
  std::string_view text = error.what();
  if (const size_t mark = text.find(kCauseMark); mark != text.npos) {
    text.remove_prefix(mark + kCauseMark.size());
  }
  return std::string(text.substr(0, text.find('\n')));
}

void require_live_device() {
  const std::string cause = installed == nullptr ? "" : installed->fatal_error();
  if (cause.empty()) return;
  throw RunError(
      "the GPU failed, and can do no more work in this process: {}; if that happens again, run "
      "kvbench doctor, or set engine.gpu_kernels to aten",
      cause);
}

bool can_capture(at::Device device) { return !device.is_cpu() && uses_graphs; }

void stop_capturing(const std::string& cause) {
  uses_graphs = false;
  gpu_log().warn("decoding runs eagerly, and so more slowly, since no CUDA graph could be made: " +
                 cause);
}

at::Device find_device(const std::string& name) {
  if (name == "cpu") return at::kCPU;
  const int64_t count = installed == nullptr ? 0 : installed->device_count();
  if (name == "auto" && count == 0) return at::kCPU;
  uint16_t index = 0;
  if (name != "auto" && name != "cuda") {
    const char* end = name.data() + name.size();
    const auto read = std::from_chars(name.starts_with("cuda:") ? &name[5] : end, end, index);
    if (read.ec != std::errc() || read.ptr != end) {
      throw InputError("device must be auto, cpu, cuda or cuda:N, got \"{}\"", name);
    }
  }
  if (installed == nullptr) {
    throw InputError(
        "device {}: this build of kvbench has no CUDA support; ./kvbench adds it on a machine with "
        "an NVIDIA GPU, or with KVBENCH_CUDA=1",
        name);
  }
  if (count == 0) {
    throw InputError(
        "device {}: this build supports CUDA, but the machine shows no GPU or no driver", name);
  }
  if (index >= count) {
    throw InputError("device {}: the machine's last GPU is cuda:{}", name, count - 1);
  }
  return {installed->type(), static_cast<at::DeviceIndex>(index)};
}

std::vector<at::Device> find_devices(const std::string& names) {
  if (names.find(',') == std::string::npos) return {find_device(names)};
  std::vector<at::Device> devices;
  for (const auto part : std::views::split(names, ',')) {
    const std::string name(trim(std::string_view(part.begin(), part.end())));
    if (!name.starts_with("cuda:")) {
      throw InputError("each of several devices must be cuda:N, got \"{}\"", name);
    }
    const at::Device device = find_device(name);
    if (std::ranges::count(devices, device) > 0)
      throw InputError("device {} is listed twice", name);
    devices.push_back(device);
  }
  return devices;
}

std::string name_of(at::Device device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", int{device.index()});
}

int64_t usual_memory_limit(at::Device device) {
  // The rest is for the activations of a prefill.
  return device.is_cpu() ? int64_t{4} << 30U : installed->spare_bytes(device) / 5 * 3;
}

CudaGraph::CudaGraph(at::Device device, const std::function<Tensor()>& work) {
  UploadArena arena;
  active_arena = &arena;
  const auto deactivate = c10::make_scope_exit([] { active_arena = nullptr; });
  // The eager run also lets libraries make the allocations that a capture forbids.
  result_ = work();
  const int64_t bytes = std::exchange(arena.used, 0);
  arena.host = at::zeros({bytes}, at::kByte);
  arena.device = at::empty({bytes}, at::device(device).dtype(at::kByte));
  launch_ = installed->capture([&] { captured_result_ = work(); });
  active_arena = nullptr;
  uploads_ = arena.device.copy_(upload(arena.host, device));
}

void CudaGraph::launch() {
  launch_();
  result_ = captured_result_.clone();
}

}  // namespace kvbench::kernels

at::Tensor kvbench::upload(const Tensor& host, at::Device device) {
  if (device.is_cpu() || host.numel() == 0) return host.to(device);
  const Tensor source = host.contiguous();
  if (kernels::active_arena != nullptr) {
    if (Tensor placed = kernels::active_arena->place(source); placed.defined()) return placed;
  }
  // A copy from pageable memory may wait for the stream.
  return (device.is_cuda() ? source.pin_memory() : source)
      .to(source.options().device(device), /*non_blocking=*/true);
}

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace kvbench::kernels {

class Kernels;

// Whose kernels run on a GPU.
enum class Backend : uint8_t { kAten, kOwn };
inline const char* name_of(Backend backend) { return backend == Backend::kAten ? "aten" : "own"; }

// A kind of device other than the CPU. A build has at most one.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  [[nodiscard]] virtual at::DeviceType type() const = 0;
  [[nodiscard]] virtual const Kernels& kernels(Backend backend) const = 0;
  [[nodiscard]] virtual int64_t device_count() const = 0;
  [[nodiscard]] virtual std::string describe(at::Device device) const = 0;
  // Sends this thread's work to the device from now on. Throws InputError if the GPU is too old.
  virtual void select(at::Device device) = 0;
  // The card's memory, less this process's tensors. What other processes hold does not count.
  [[nodiscard]] virtual int64_t spare_bytes(at::Device device) const = 0;
  // What this process could still allocate on the card.
  [[nodiscard]] virtual int64_t free_bytes(at::Device device) const { return spare_bytes(device); }
  // Frees the allocator's cache of unused blocks, which cuBLAS and CUDA graphs cannot draw on.
  virtual void release_cached_memory() = 0;
  // Why a device that was selected can do no more work in this process. Empty if all can, or if
  // none was selected. This waits for the devices.
  [[nodiscard]] virtual std::string fatal_error() const = 0;
  // Captures `work` as a CUDA graph without running it, and returns a function that launches it.
  // Destroy that function before the next capture, since it may free cuBLAS's workspace.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
};

void install_accelerator(Accelerator* accelerator);
// Returns null in a build without CUDA.
Accelerator* accelerator();

// Parses auto, cpu, cuda or cuda:N. Throws InputError if the build or the machine lacks the device.
at::Device find_device(const std::string& name);
// The same for one name, or for several GPUs with commas between them.
std::vector<at::Device> find_devices(const std::string& names);
std::string name_of(at::Device device);

// Makes GPUs ready for a model: selects each, and picks and checks its kernels. A CUDA graph lies
// on one GPU, so with several there are none. `gpu_kernels` is auto, aten or own. Throws RunError
// if a check leaves a GPU unusable.
void start_gpus(at::ArrayRef<at::Device> devices, const std::string& gpu_kernels);

// These read the exception's text, since TorchScript and presses rethrow errors without their type.
// A device fault is a lack of GPU memory or a broken CUDA context, so no press is to blame for it.
bool is_memory_shortage(const std::exception& error);
bool is_device_fault(const std::exception& error);
std::string first_line_of(const std::exception& error);
// Throws RunError if the GPU can do no more work.
void require_live_device();

// The default limit on the bytes of cache that one batch may hold.
int64_t usual_memory_limit(at::Device device);

bool can_capture(at::Device device);
// From now on every step runs eagerly, and a warning gives the cause.
void stop_capturing(const std::string& cause);

// GPU work that is captured once and then repeated with a single launch. Its tensors must keep
// their addresses and shapes. It must not wait for the device, and must be safe to run twice.
class CudaGraph {
 public:
  // Runs the work eagerly, and then captures it.
  CudaGraph(at::Device device, const std::function<Tensor()>& work);

  // The result of the latest launch, or of the eager run before the first launch.
  [[nodiscard]] const Tensor& result() const { return result_; }
  void launch();

 private:
  Tensor result_;
  Tensor captured_result_;
  Tensor uploads_;
  std::function<void()> launch_;
};

}  // namespace kvbench::kernels

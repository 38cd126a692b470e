#pragma once

#include <functional>
#include <string>

#include "kernels/tensor.h"

namespace kvbench::kernels {

class Kernels;

// Whose kernels run on a GPU.
enum class KernelSide : uint8_t { kAten, kOwn };
inline const char* name_of(KernelSide side) { return side == KernelSide::kAten ? "aten" : "own"; }

// A kind of device other than the CPU. A build has at most one.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  [[nodiscard]] virtual at::DeviceType type() const = 0;
  [[nodiscard]] virtual const Kernels& kernels(KernelSide side) const = 0;
  [[nodiscard]] virtual int64_t device_count() const = 0;
  [[nodiscard]] virtual std::string describe(at::Device device) const = 0;
  // This thread's work goes to the device from now on. Throws InputError if it is unfit.
  virtual void select(at::Device device) = 0;
  // The card's memory, less this process's tensors. What other processes hold does not count.
  [[nodiscard]] virtual int64_t spare_bytes(at::Device device) const = 0;
  // Gives back what the allocator keeps for reuse, which cuBLAS and graphs cannot take from it.
  virtual void release_cached_memory() = 0;
  // Why the selected device can do no more work in this process. Empty if it can, or if none is
  // selected. This waits for the device.
  [[nodiscard]] virtual std::string fatal_error() const = 0;
  // Notes the launches of `work` without running them, and returns what runs them all at once.
  // That must be destroyed before the next capture: it may take cuBLAS's workspace with it.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
};

void install_accelerator(Accelerator* accelerator);
// Null in a build for the CPU alone.
Accelerator* accelerator();

// From auto, cpu, cuda or cuda:N. Throws InputError, which says whether the build or the machine
// lacks it.
at::Device find_device(const std::string& name);
std::string name_of(at::Device device);

// Makes a GPU ready for a model: selects it, and picks and checks its kernels and CUDA graphs.
// `gpu_kernels` is auto, aten or own. Throws RunError if a check leaves the GPU unusable.
void start_gpu(at::Device device, const std::string& gpu_kernels);

// These three take any exception, since TorchScript and presses keep only the text of what they
// catch. A device's fault is a shortage of its memory or a dead context, and is no press's fault.
bool is_memory_shortage(const std::exception& error);
bool is_device_fault(const std::exception& error);
std::string first_line_of(const std::exception& error);
// Throws RunError if the GPU can do no more work.
void require_live_device();

// The bytes of cache that cells decoded together may hold, unless the user says otherwise.
int64_t usual_memory_limit(at::Device device);

bool can_capture(at::Device device);
// From now on every step runs eagerly, and a warning gives the cause.
void stop_capturing(const std::string& cause);

// Work on an accelerator whose tensors keep their addresses and shapes, so that it can be done
// again with one launch. It must not read from the device, and may be run twice over.
class CudaGraph {
 public:
  // Does the work once.
  CudaGraph(at::Device device, const std::function<Tensor()>& work);

  // What the work gave the last time.
  [[nodiscard]] const Tensor& result() const { return result_; }
  void replay();

 private:
  Tensor result_;
  Tensor recorded_result_;
  Tensor uploads_;
  std::function<void()> replay_;
};

}  // namespace kvbench::kernels

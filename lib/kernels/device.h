#pragma once

#include <functional>
#include <string>

#include "kernels/tensor.h"

namespace kvbench {

class Kernels;

// A kind of device other than the CPU. A build has at most one.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  [[nodiscard]] virtual at::DeviceType type() const = 0;
  [[nodiscard]] virtual const Kernels& kernels() const = 0;
  [[nodiscard]] virtual int64_t device_count() const = 0;
  [[nodiscard]] virtual std::string describe(at::Device device) const = 0;
  // This thread's work goes to the device from now on. Throws InputError if it is unfit.
  virtual void select(at::Device device) = 0;
  [[nodiscard]] virtual int64_t free_bytes(at::Device device) const = 0;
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

// The bytes of cache that cells decoded together may hold, unless the user says otherwise.
int64_t usual_memory_limit(at::Device device);

inline bool can_record(at::Device device) { return !device.is_cpu(); }

// Work on an accelerator whose tensors keep their addresses and shapes, so that it can be done
// again with one launch. It must not read from the device, and may be run twice over.
class Recording {
 public:
  // Does the work once.
  Recording(at::Device device, const std::function<Tensor()>& work);

  // What the work gave the last time.
  [[nodiscard]] const Tensor& result() const { return result_; }
  void replay();

 private:
  Tensor result_;
  Tensor recorded_result_;
  Tensor uploads_;
  std::function<void()> replay_;
};

}  // namespace kvbench

// The one file that uses libtorch's CUDA runtime.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "base/errors.h"
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"

namespace kvbench::cuda {
namespace {

Stream current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

cudaDeviceProp properties_of(at::Device device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  return properties;
}

class CudaRuntime : public Accelerator {
 public:
  [[nodiscard]] at::DeviceType type() const override { return at::kCUDA; }
  [[nodiscard]] const Kernels& kernels() const override { return kernels_; }
  [[nodiscard]] int64_t device_count() const override { return c10::cuda::device_count(); }

  [[nodiscard]] std::string describe(at::Device device) const override {
    const cudaDeviceProp card = properties_of(device);
    return fmt::format("{}, compute capability {}.{}, {} GiB", &card.name[0], card.major,
                       card.minor, card.totalGlobalMem >> 30U);
  }

  void select(at::Device device) override {
    if (properties_of(device).major < 8) {
      throw InputError("device {} ({}): kvbench needs compute capability 8.0 or later; use cpu",
                       device.str(), describe(device));
    }
    // This also starts libtorch's allocator, which streams and statistics take for granted.
    at::empty({1}, at::device(device));
    c10::cuda::set_device(device.index());
    at::globalContext().setAllowTF32CuBLAS(false);  // some containers turn it on
    // The default stream cannot be captured.
    if (c10::cuda::getCurrentCUDAStream() == c10::cuda::getDefaultCUDAStream()) {
      c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    }
  }

  [[nodiscard]] int64_t free_bytes(at::Device /*selected*/) const override {
    c10::cuda::CUDACachingAllocator::emptyCache();
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    graph->capture_begin(first_ ? first_->pool() : c10::MempoolId_t{0, 0});
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    graph->capture_end();
    if (!first_) first_ = graph;
    if (!failure) return [graph] { graph->replay(); };
    // A capture cannot reclaim cached memory, so the next try should find it free.
    c10::cuda::CUDACachingAllocator::emptyCache();
    std::rethrow_exception(failure);
  }

 private:
  CudaKernels kernels_{current_stream};
  // Kept for its memory pool, which all later graphs reuse, or dead pools would pile up.
  std::shared_ptr<at::cuda::CUDAGraph> first_;
};

// Never destroyed, since CUDA may shut down before this file's statics do.
const bool kInstalled = (install_accelerator(new CudaRuntime), true);

}  // namespace
}  // namespace kvbench::cuda

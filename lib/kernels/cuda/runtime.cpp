// The one file that uses libtorch's CUDA runtime.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <set>

#include "base/errors.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"

namespace kvbench::kernels::cuda {
namespace {

Stream current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

cudaDeviceProp properties_of(at::Device device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  return properties;
}

cudaStreamCaptureStatus capture_status() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(), &status));
  return status;
}

class CudaRuntime : public Accelerator {
 public:
  [[nodiscard]] at::DeviceType type() const override { return at::kCUDA; }
  [[nodiscard]] const Kernels& kernels(Backend backend) const override {
    return backend == Backend::kOwn ? static_cast<const Kernels&>(own_) : aten_;
  }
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
    // This allocation initialises libtorch's allocator, which streams and memory statistics need.
    const c10::InferenceMode writable_in_any_mode(false);
    marker_ = at::empty({1}, at::device(device));
    c10::cuda::set_device(device.index());
    selected_.insert(device.index());
    at::globalContext().setAllowTF32CuBLAS(false);  // some containers turn it on
    // The default stream cannot be captured.
    if (c10::cuda::getCurrentCUDAStream() == c10::cuda::getDefaultCUDAStream()) {
      c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    }
  }

  [[nodiscard]] int64_t spare_bytes(at::Device device) const override {
    const auto held =
        c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).allocated_bytes;
    return static_cast<int64_t>(properties_of(device).totalGlobalMem) - held[0].current;
  }

  [[nodiscard]] int64_t free_bytes(at::Device device) const override {
    const c10::cuda::CUDAGuard guard(device);
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const auto own = c10::cuda::CUDACachingAllocator::getDeviceStats(device.index());
    return static_cast<int64_t>(free) + own.reserved_bytes[0].current -
           own.allocated_bytes[0].current;
  }

  void release_cached_memory() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

  [[nodiscard]] std::string fatal_error() const override {
    for (const at::DeviceIndex index : selected_) {
      // An error that broke the CUDA context is sticky: every later call returns it again.
      cudaGetLastError();
      const cudaError_t status = cudaStreamSynchronize(c10::cuda::getCurrentCUDAStream(index));
      cudaGetLastError();
      const bool is_alive = status == cudaSuccess || status == cudaErrorStreamCaptureUnsupported ||
                            status == cudaErrorStreamCaptureInvalidated;
      if (!is_alive) return cudaGetErrorString(status);
    }
    return "";
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    // A capture cannot use the allocator's cached blocks. Freeing them is slow, so it is done only
    // when less than a quarter of the GPU's memory is free.
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    if (free < total / 4) release_cached_memory();

    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    graph->capture_begin(first_ ? first_->pool() : c10::MempoolId_t{0, 0});
    try {
      work();
      TORCH_CHECK(capture_status() == cudaStreamCaptureStatusActive, "the capture was invalidated");
    } catch (...) {
      abandon(*graph);
      throw;
    }
    graph->capture_end();
    if (!first_) first_ = graph;
    return [graph] { graph->replay(); };
  }

 private:
  // Ends a failed capture without throwing, which would hide the cause. Unless capture_end
  // succeeds, libtorch leaves its allocators and its generator in capture mode. So the stream's
  // capture, which may be invalid, is first replaced by a trivial valid one.
  void abandon(at::cuda::CUDAGraph& graph) const {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    cudaGraph_t unwanted = nullptr;
    if (cudaStreamEndCapture(stream, &unwanted) == cudaSuccess) cudaGraphDestroy(unwanted);
    cudaGetLastError();
    try {
      C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      marker_.fill_(1);
      graph.capture_end();
    } catch (const c10::Error&) {
      cudaGetLastError();  // The CUDA context is broken, which fatal_error will report.
    }
  }

  CudaKernels own_{current_stream};
  aten::AtenKernels aten_;
  std::set<at::DeviceIndex> selected_;
  Tensor marker_;  // on the device that was selected last
  // The first graph is kept so that all later ones reuse its memory pool, and no pools pile up.
  std::shared_ptr<at::cuda::CUDAGraph> first_;
};

// Never destroyed, since CUDA may shut down before this file's statics do.
const bool kInstalled = (install_accelerator(new CudaRuntime), true);

}  // namespace
}  // namespace kvbench::kernels::cuda

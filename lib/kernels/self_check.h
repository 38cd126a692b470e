#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace c10 {
struct Device;
}

namespace kvbench::kernels {

class Kernels;

enum class Operation : uint8_t {
  kAttention,         // with the column sums and row entropies of a prefill
  kAttentionWeights,  // attention after the prefill that also gives column sums or row entropies
  kRowMoves,
  kSampling,
  kRope,
  kQuantize,
  kDequantize,
  kKeyNorms,
  kLagKvScores,
  kGemm,        // only on a CPU
  kCudaGraphs,  // only on a GPU
};

// A GPU has two kernels for each of these: ATen's and our own.
inline constexpr std::array kGpuOperations{Operation::kAttention,  Operation::kAttentionWeights,
                                           Operation::kRowMoves,   Operation::kSampling,
                                           Operation::kRope,       Operation::kQuantize,
                                           Operation::kDequantize, Operation::kKeyNorms,
                                           Operation::kLagKvScores};

// The name under which the provenance lists the operation.
const char* name_of(Operation operation);

struct KernelCheck {
  std::string name;
  double tolerance = 0;
  double error = 0;     // the largest difference from the reference; infinite for a NaN
  std::string fault{};  // what the kernel threw, if it did

  [[nodiscard]] bool passed() const { return fault.empty() && error <= tolerance; }
};

// Five rounds cover every tested head_dim, and forty combine each with groups of 1 to 8 heads.
constexpr int64_t kQuickRounds = 5;
constexpr int64_t kThoroughRounds = 40;

// Compares a kernel on the device with the reference on the CPU, over seeded and awkward inputs. If
// the kernel throws, the result is one failed check that holds the message.
std::vector<KernelCheck> check_operation(Operation operation, const Kernels& kernels,
                                         c10::Device device, int64_t rounds);
// The same for all operations that have a tuned kernel on the device.
std::vector<KernelCheck> check_kernels(const Kernels& kernels, c10::Device device, int64_t rounds);

// Says what is wrong in the first check that failed. Empty if all passed.
std::string first_failure(const std::vector<KernelCheck>& checks);

}  // namespace kvbench::kernels

#include "cuda/emulation.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/cuda/device.cuh"

namespace kvbench::kernels::cuda {

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
GridIndex threadIdx;
GridIndex blockIdx;
// NOLINTEND(readability-identifier-naming)

namespace {

enum class State : uint8_t { kReady, kVoting, kShuffling, kAtBarrier, kFinished };

// An emulated thread: its stack, and the place at which it resumes.
struct Fiber {
  std::vector<char> stack = std::vector<char>(size_t{1} << 16U);
  std::array<void*, 5> resume{};
  State state = State::kFinished;
  float value = 0;  // its input to a barrier or shuffle, and then its result
  int partner = 0;
};

std::array<Fiber, kThreads> fibers;
std::array<void*, 5> scheduler;
const std::function<void()>* body = nullptr;
std::vector<float4> shared;

// Unlike swapcontext, the compiler's own jumps make no system call. With noipa, callers assume
// nothing of the registers that these functions leave alone.
[[gnu::noipa, noreturn]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_over(void** from, void** to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

float wait_as(State state, float value, int partner = 0) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.value = value;
  fiber.partner = partner;
  switch_over(fiber.resume.data(), scheduler.data());
  return fiber.value;
}

[[noreturn]] void fiber_main() {
  for (;;) {
    wait_as(State::kFinished, 0);
    (*body)();
  }
}

[[gnu::noipa]] void start_fiber(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

// Resumes a warp or a block if all its threads wait in `state`. A GPU lets a finished thread skip a
// barrier. Our kernels do not rely on that, so here it is an error.
bool release(std::span<Fiber> group, State state) {
  if (std::ranges::count(group, state, &Fiber::state) != std::ssize(group)) return false;
  std::array<float, kThreads> brought{};
  std::ranges::transform(group, brought.begin(), &Fiber::value);
  const float any = std::ranges::count(brought, 0.0F) < kThreads ? 1 : 0;
  for (Fiber& fiber : group) {
    fiber.value = state == State::kShuffling ? brought[fiber.partner] : any;
    fiber.state = State::kReady;
  }
  return true;
}

// Blocks take their threads forwards and backwards in turn, to show races of either direction.
void run_block(bool backwards) {
  for (Fiber& fiber : fibers) fiber.state = State::kReady;
  do {
    for (int turn = 0; turn < kWarps; ++turn) {
      const int first = (backwards ? kWarps - 1 - turn : turn) * kLanes;
      const std::span<Fiber> lanes = std::span(fibers).subspan(first, kLanes);
      do {
        for (int i = 0; i < kLanes; ++i) {
          threadIdx.x = first + (backwards ? kLanes - 1 - i : i);
          switch_over(scheduler.data(), fibers[threadIdx.x].resume.data());
        }
      } while (release(lanes, State::kVoting) || release(lanes, State::kShuffling));
    }
  } while (release(fibers, State::kAtBarrier));
  if (std::ranges::count(fibers, State::kFinished, &Fiber::state) == kThreads) return;
  // The fibers are stuck in their kernel, so the next grid needs new ones.
  fibers[0].resume = {};
  throw std::logic_error("the threads of a block wait at different barriers");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
int __syncthreads_or(int predicate) {
  return static_cast<int>(wait_as(State::kAtBarrier, predicate != 0 ? 1 : 0));
}

int __any_sync(unsigned /*lanes*/, int predicate) {
  return static_cast<int>(wait_as(State::kVoting, predicate != 0 ? 1 : 0));
}

float __shfl_xor_sync(unsigned /*lanes*/, float value, int mask) {
  return wait_as(State::kShuffling, value, lane() ^ mask);
}
// NOLINTEND(readability-identifier-naming)

void* shared_memory() { return shared.data(); }

void run_grid(int64_t blocks, int shared_bytes, const std::function<void()>& thread) {
  constexpr int kSmallestCard = 99 * 1024;  // of compute capability 8.6 and 8.9
  if (shared_bytes > kSmallestCard) throw std::logic_error("too much shared memory");
  if (fibers[0].resume[0] == nullptr) {
    for (threadIdx.x = 0; threadIdx.x < kThreads; ++threadIdx.x) start_fiber(fibers[threadIdx.x]);
  }
  body = &thread;
  shared = std::vector<float4>(ceil_divide(shared_bytes, sizeof(float4)));
  static bool backwards = false;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    std::ranges::fill(shared, float4{NAN, NAN, NAN, NAN});
    backwards = !backwards;
    run_block(backwards);
  }
}

}  // namespace kvbench::kernels::cuda

#include "base/interrupt.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/errors.h"

namespace kvbench {
namespace {

std::atomic<bool> interrupted{false};
std::atomic<int> deferrals{0};

void on_signal(int /*signal*/) {
  if (interrupted.exchange(true)) std::_Exit(130);
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

void check_interrupt() {
  if (interrupted && deferrals == 0) throw Interrupted();
}

DeferInterrupts::DeferInterrupts() { ++deferrals; }
DeferInterrupts::~DeferInterrupts() { --deferrals; }

}  // namespace kvbench

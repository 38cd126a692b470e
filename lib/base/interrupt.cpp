#include "base/interrupt.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/errors.h"

namespace kvbench {
namespace {

std::atomic<bool> interrupted{false};
std::atomic<int> deferrals{0};
std::atomic<bool> owns_process{false};
std::atomic<void (*)()> listener{nullptr};

void on_signal(int /*signal*/) {
  if (interrupted.exchange(true) && owns_process) exit_for_interrupt();
  if (const auto function = listener.load()) function();
}

}  // namespace

void catch_interrupts() {
  owns_process = true;
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

void check_interrupt() {
  if (interrupted && deferrals == 0) throw Interrupted();
}

void call_on_interrupt(void (*function)()) { listener = function; }

bool can_exit_for_interrupt() { return interrupted && owns_process; }

void exit_for_interrupt() { std::_Exit(130); }

BorrowedInterrupts::BorrowedInterrupts() {
  sigaction(SIGINT, nullptr, &before_);
  std::signal(SIGINT, on_signal);
}

BorrowedInterrupts::~BorrowedInterrupts() {
  sigaction(SIGINT, &before_, nullptr);
  interrupted = false;
}

DeferInterrupts::DeferInterrupts() { ++deferrals; }
DeferInterrupts::~DeferInterrupts() { --deferrals; }

}  // namespace kvbench

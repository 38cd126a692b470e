#pragma once

#include <csignal>

namespace kvbench {

// Turns SIGINT and SIGTERM into a flag that long loops poll. A second signal ends the process.
void catch_interrupts();

// Throws Interrupted once a signal has come.
void check_interrupt();

// Has each later signal also call this function, which must be safe in a handler. It may be null.
void call_on_interrupt(void (*function)());

// For work that does not poll. It may end the process once catch_interrupts has caught a signal.
bool can_exit_for_interrupt();
[[noreturn]] void exit_for_interrupt();

// Catches SIGINT for a while in another's process, which no signal then ends. The destructor
// restores that process's own handler, and forgets the signal.
class BorrowedInterrupts {
 public:
  BorrowedInterrupts();
  BorrowedInterrupts(const BorrowedInterrupts&) = delete;
  BorrowedInterrupts& operator=(const BorrowedInterrupts&) = delete;
  ~BorrowedInterrupts();

 private:
  struct sigaction before_{};
};

// While one of these exists, check_interrupt does not throw, so that work can be saved after a
// signal.
class DeferInterrupts {
 public:
  DeferInterrupts();
  DeferInterrupts(const DeferInterrupts&) = delete;
  DeferInterrupts& operator=(const DeferInterrupts&) = delete;
  ~DeferInterrupts();
};

}  // namespace kvbench

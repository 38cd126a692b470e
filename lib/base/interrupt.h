#pragma once

namespace kvbench {

// Turns SIGINT and SIGTERM into a flag that long loops poll. A second signal ends the process.
void catch_interrupts();

// Throws Interrupted once a signal has come.
void check_interrupt();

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

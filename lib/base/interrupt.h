#pragma once

namespace kvbench {

// Turns SIGINT and SIGTERM into a request that long loops poll. A second signal ends the process.
void catch_interrupts();

// Throws Interrupted once a signal has come.
void check_interrupt();

}  // namespace kvbench

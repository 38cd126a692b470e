#pragma once

#include <chrono>

namespace kvbench {

class Stopwatch {
 public:
  // The time since it was constructed.
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

}  // namespace kvbench

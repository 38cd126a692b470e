#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

namespace indicators {
class ProgressBar;
}

namespace kvbench::run {

// Shows on standard error how much is done: a bar on a terminal, else occasional lines.
class Progress {
 public:
  explicit Progress(int64_t total, const char* unit = "answers");
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance();

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  int64_t total_;
  const char* unit_;
  int64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
  std::unique_ptr<indicators::ProgressBar> bar_;  // only on a terminal
};

}  // namespace kvbench::run

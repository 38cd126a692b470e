#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "presses/user/script_watch.h"

namespace indicators {
class ProgressBar;
}

namespace kvbench::run {

// Shows the progress in place of standard error. The remark is mostly empty.
using ProgressListener =
    std::function<void(int64_t done, int64_t total, const std::string& remark)>;

// Shows on standard error how much is done: a bar on a terminal, else occasional lines.
class Progress {
 public:
  explicit Progress(int64_t total, const char* unit = "answers", ProgressListener listener = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance();
  // Says how much is left, if that has turned out to be less.
  void set_left(int64_t left);

 private:
  using Clock = std::chrono::steady_clock;

  void show(const std::string& remark = "");

  int64_t total_;
  const char* unit_;
  ProgressListener listener_;
  int64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
  std::unique_ptr<indicators::ProgressBar> bar_;  // only on a terminal
  presses::WaitDisplay waits_{[this](const std::string& remark) { show(remark); }};
};

}  // namespace kvbench::run

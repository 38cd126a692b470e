#include "run/sweep/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <indicators/progress_bar.hpp>
#include <iostream>

namespace kvbench::run {
namespace {

constexpr std::chrono::seconds kBetweenLines{15};
constexpr std::string_view kPlainTerminal = "dumb";
constexpr size_t kBarWidth = 20;  // with the times and counts, within 80 columns

}  // namespace

Progress::Progress(int64_t total, const char* unit, ProgressListener listener)
    : total_(total), unit_(unit), listener_(std::move(listener)) {
  if (listener_) {
    show();
    return;
  }
  const char* terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (terminal != nullptr && terminal == kPlainTerminal)) return;
  namespace option = indicators::option;
  bar_ = std::make_unique<indicators::ProgressBar>(
      option::BarWidth{kBarWidth}, option::MaxProgress{static_cast<size_t>(total)},
      option::ShowElapsedTime{true}, option::ShowRemainingTime{true}, option::Stream{std::cerr});
  show();
}

Progress::~Progress() {
  // A finished bar ends its own line.
  if (bar_ && done_ < total_) std::fputs("\n", stderr);
}

void Progress::advance() {
  ++done_;
  if (listener_ || bar_ || done_ == total_ || Clock::now() - last_shown_ >= kBetweenLines) show();
}

void Progress::set_left(int64_t left) {
  if (total_ == done_ + left) return;
  total_ = done_ + left;
  if (bar_) bar_->set_option(indicators::option::MaxProgress{static_cast<size_t>(total_)});
  if (listener_ || bar_ || left == 0) show();
}

void Progress::show(const std::string& remark) {
  if (listener_) {
    listener_(done_, total_, remark);
    return;
  }
  last_shown_ = Clock::now();
  const std::string ending = remark.empty() ? "" : ", " + remark;
  const std::string count = fmt::format("{}/{} {}", done_, total_, unit_);
  if (bar_) {
    bar_->set_option(indicators::option::PostfixText{count + ending});
    bar_->set_progress(static_cast<size_t>(done_));
    return;
  }
  const std::chrono::duration<double> elapsed = last_shown_ - start_;
  std::fputs(fmt::format("{} in {:.0f} s{}\n", count, elapsed.count(), ending).c_str(), stderr);
}

}  // namespace kvbench::run

#include "presses/user/script_watch.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <mutex>
#include <thread>

#include "base/interrupt.h"

namespace kvbench::presses {
namespace {

// Time is counted in ticks of the watching thread.
constexpr std::chrono::milliseconds kTick{100};
constexpr int kTicksUntilRemark = 30;
constexpr int kTicksUntilExit = 10;

struct Watched {
  std::mutex mutex;
  std::string script;  // empty between calls
  int ticks = 0;
  int ticks_since_signal = 0;
  std::function<void(const std::string&)> show;

  void tick() {
    const std::scoped_lock lock(mutex);
    if (script.empty()) return;
    if (can_exit_for_interrupt() && ++ticks_since_signal == kTicksUntilExit) {
      fmt::print(stderr, "\ninterrupted while {} ran; all finished answers are saved\n", script);
      exit_for_interrupt();
    }
    if (++ticks != kTicksUntilRemark) return;
    const std::string remark = "waiting for " + script;
    if (show) {
      show(remark);
    } else {
      std::fputs((remark + '\n').c_str(), stderr);
    }
  }
};

// It is never destroyed, since the thread runs until the process ends.
Watched& watched() {
  static auto* const state = new Watched;
  return *state;
}

}  // namespace

ScriptWatch::ScriptWatch(const std::string& script, void (*interrupt)()) {
  static std::once_flag started;
  std::call_once(started, [] {
    std::thread([] {
      for (;; std::this_thread::sleep_for(kTick)) watched().tick();
    }).detach();
  });
  const std::scoped_lock lock(watched().mutex);
  watched().script = script;
  watched().ticks = watched().ticks_since_signal = 0;
  call_on_interrupt(interrupt);
}

ScriptWatch::~ScriptWatch() {
  call_on_interrupt(nullptr);
  const std::scoped_lock lock(watched().mutex);
  watched().script.clear();
}

WaitDisplay::WaitDisplay(std::function<void(const std::string&)> show) {
  const std::scoped_lock lock(watched().mutex);
  watched().show = std::move(show);
}

WaitDisplay::~WaitDisplay() {
  const std::scoped_lock lock(watched().mutex);
  watched().show = nullptr;
}

}  // namespace kvbench::presses

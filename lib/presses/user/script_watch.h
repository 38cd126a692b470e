#pragma once

#include <functional>
#include <string>

// A script has no limit on its time, and may hang. So a thread watches each call of one.
namespace kvbench::presses {

// Marks a call of the script. If it takes long, the user is told. A signal calls `interrupt`, which
// makes Python raise KeyboardInterrupt. If the script does not stop for that, the process ends.
class ScriptWatch {
 public:
  ScriptWatch(const std::string& script, void (*interrupt)());
  ScriptWatch(const ScriptWatch&) = delete;
  ScriptWatch& operator=(const ScriptWatch&) = delete;
  ~ScriptWatch();
};

// While one exists, its function shows the remark "waiting for mine.py" in place of a line on
// standard error. It is called on the watching thread, while the thread of the call is held up.
class WaitDisplay {
 public:
  explicit WaitDisplay(std::function<void(const std::string& remark)> show);
  WaitDisplay(const WaitDisplay&) = delete;
  WaitDisplay& operator=(const WaitDisplay&) = delete;
  ~WaitDisplay();
};

}  // namespace kvbench::presses

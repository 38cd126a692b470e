#pragma once

#include <filesystem>
#include <functional>

namespace kvbench::presses {

// While one exists, a script is compiled only if its function allows the file. Compiling already
// runs code, since defaults are expressions. A script that is not allowed fails its own cells.
class ScriptGuard {
 public:
  explicit ScriptGuard(std::function<bool(const std::filesystem::path&)> allows);
  ScriptGuard(const ScriptGuard&) = delete;
  ScriptGuard& operator=(const ScriptGuard&) = delete;
  ~ScriptGuard();
};

}  // namespace kvbench::presses

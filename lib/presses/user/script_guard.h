#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace kvbench::presses {

// While one exists, a script is loaded only if its function allows the script's `path`. Loading
// already runs code. A script that is not allowed fails its own cells.
class ScriptGuard {
 public:
  explicit ScriptGuard(std::function<bool(const std::filesystem::path&)> allows);
  ScriptGuard(const ScriptGuard&) = delete;
  ScriptGuard& operator=(const ScriptGuard&) = delete;
  ~ScriptGuard();
};

struct ScriptCode {
  std::filesystem::path file;  // empty for an object of a Python session
  std::string imports;         // a hash of the user's modules that it imports, or empty
};

// The code that a script's `path` stands for. None of it is run. Throws InputError.
ScriptCode find_script(const std::filesystem::path& path);

// Flushes the files that scripts have left open, and at the program's exit runs their atexit
// functions. This cannot wait for exit(), which first destroys the state of Python's extensions.
void finish_scripts(bool is_exit) noexcept;

}  // namespace kvbench::presses

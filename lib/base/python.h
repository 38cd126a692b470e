#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

struct ScriptResult {
  int status = 0;  // the exit status, if no signal ended the script
  int signal = 0;
  std::string output;
};

// Runs a script of the project, such as "apps/plot/plot.py", with $KVBENCH_PYTHON or else the
// build's Python. It shares our standard error. Throws RunError if it cannot be started, and
// Interrupted.
ScriptResult run_python(std::string_view script, const std::vector<std::string>& arguments);

}  // namespace kvbench

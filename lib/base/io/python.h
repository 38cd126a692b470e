#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/io/child.h"

namespace kvbench {

// Runs a script of the project, such as "apps/plot/plot.py", with $KVBENCH_PYTHON or else the
// build's Python. The script must read all of `input` before it prints. Throws RunError if it
// cannot be started, and Interrupted.
ProgramResult run_python(std::string_view script, const std::vector<std::string>& arguments,
                         std::string_view input = "");

// Throws the error that matches a script's exit status: 2 for bad input, 3 for a failure, or 130.
// The script's output is the message. If there is none, the message names the `subject`.
void check_script(const ProgramResult& result, std::string_view subject);

// The command that runs apps/python/environment.py with "locate", "pip" or "python". It prefers the
// build's Python to $KVBENCH_PYTHON, since a press must use the torch that the library is linked
// to.
std::vector<std::string> environment_command(std::string_view action);

// A script that answers each line of its input with one line. The destructor ends it.
class PythonDialogue {
 public:
  explicit PythonDialogue(std::string_view script);

  // Neither line includes its newline. Throws RunError if the script has ended, and Interrupted.
  std::string ask(std::string_view line);

 private:
  std::string script_;
  Child child_;
};

}  // namespace kvbench

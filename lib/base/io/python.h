#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/io/child.h"

namespace kvbench {

// Runs a script of the project, such as "apps/plot/plot.py", with $KVBENCH_PYTHON or else the
// build's Python. It shares our standard error. Throws RunError if it cannot be started, and
// Interrupted.
ProgramResult run_python(std::string_view script, const std::vector<std::string>& arguments);

// For a script that prints its fault and ends with status 2 for bad input, 3 for a failure, or 130.
// Throws the matching error. `subject` names the script in a message, if it gave none.
void check_script(const ProgramResult& result, std::string_view subject);

// A script that answers each line of its input with one line. It is ended with this object.
class PythonDialogue {
 public:
  explicit PythonDialogue(std::string_view script);
  ~PythonDialogue();

  // Both lines are without their ends. Throws RunError if the script has ended, and Interrupted.
  std::string ask(std::string_view line);

 private:
  std::string script_;
  std::unique_ptr<Child> child_;
};

}  // namespace kvbench

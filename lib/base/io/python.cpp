#include "base/io/python.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/io/paths.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

constexpr std::string_view kAdvice = "; set KVBENCH_PYTHON";

std::string python() {
  const char* chosen = std::getenv("KVBENCH_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access(KVBENCH_BUILD_PYTHON, X_OK) == 0 ? KVBENCH_BUILD_PYTHON : "python3";
}

std::vector<std::string> command_for(std::string_view script,
                                     const std::vector<std::string>& arguments) {
  const std::string path = project_home() / script;
  if (access(path.c_str(), R_OK) != 0) {
    throw RunError("{} is missing; set KVBENCH_HOME to the checkout", path);
  }
  std::vector<std::string> command{python(), path};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace

ProgramResult run_python(std::string_view script, const std::vector<std::string>& arguments,
                         std::string_view input) {
  Child child(command_for(script, arguments), kAdvice);
  child.write_input(input);
  return child.finish();
}

std::vector<std::string> environment_command(std::string_view action) {
  std::vector<std::string> command = command_for(
      "apps/python/environment.py", {cache_folder(), library_file(), std::string(action)});
  if (access(KVBENCH_BUILD_PYTHON, X_OK) == 0) command[0] = KVBENCH_BUILD_PYTHON;
  return command;
}

void check_script(const ProgramResult& result, std::string_view subject) {
  if (result.signal != 0) {
    throw RunError("{} was ended by signal {}{}", subject, result.signal,
                   result.signal == SIGKILL ? ", perhaps for lack of memory" : "");
  }
  if (result.status == 0) return;
  if (result.status == 130) throw Interrupted();
  const std::string_view message = trim(result.output);
  if (message.empty()) throw RunError("{} failed with status {}", subject, result.status);
  if (result.status == 2) throw InputError("{}", message);
  throw RunError("{}", message);
}

PythonDialogue::PythonDialogue(std::string_view script)
    : script_(script), child_(command_for(script, {}), kAdvice) {}

std::string PythonDialogue::ask(std::string_view line) {
  child_.write_input(std::string(line) + '\n');
  std::string answer = child_.read_output(/*one_line=*/true);
  if (!answer.ends_with('\n')) throw RunError("{} ended without an answer", script_);
  answer.pop_back();
  return answer;
}

}  // namespace kvbench

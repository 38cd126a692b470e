// The presses' own Python environment. Both commands leave all their arguments to another program.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/errors.h"
#include "base/io/paths.h"
#include "base/io/python.h"
#include "command.h"

namespace kvbench::cli {
namespace {

// Returns only by throwing.
int become_environment(std::string_view action, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = environment_command(action);
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  setenv("KVBENCH_LIBRARY", library_file().c_str(), /*overwrite=*/1);
  execvp(words[0], words.data());
  throw RunError("cannot start {}: {}", command[0], std::generic_category().message(errno));
}

const RegisterForwarder kPip{
    "pip", "Runs pip on the environment of Python presses.", "kvbench pip install kvpress",
    [](const std::vector<std::string>& words) { return become_environment("pip", words); }};
const RegisterForwarder kPython{
    "python", "Runs the Python of that environment, which can import kvbench.",
    "kvbench python study.py",
    [](const std::vector<std::string>& words) { return become_environment("python", words); }};

}  // namespace
}  // namespace kvbench::cli

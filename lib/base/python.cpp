#include "base/python.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/paths.h"

extern "C" char** environ;

namespace kvbench {
namespace {

std::string python() {
  const char* chosen = std::getenv("KVBENCH_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access(KVBENCH_BUILD_PYTHON, X_OK) == 0 ? KVBENCH_BUILD_PYTHON : "python3";
}

// A program whose standard output is read. It is killed unless it was waited for.
class Child {
 public:
  explicit Child(std::vector<std::string> command) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    output_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const int error =
        posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
      close(output_);
      throw RunError("cannot run {}: {}; set KVBENCH_PYTHON", command[0], std::strerror(error));
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(output_);
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    wait();
  }

  // Throws Interrupted.
  [[nodiscard]] std::string read_output() const {
    constexpr int kPauseMilliseconds = 100;
    std::string text;
    std::array<char, 4096> buffer{};
    while (true) {
      pollfd request{.fd = output_, .events = POLLIN, .revents = 0};
      const bool ready = poll(&request, 1, kPauseMilliseconds) > 0;
      check_interrupt();
      if (!ready) continue;
      const ssize_t count = read(output_, buffer.data(), buffer.size());
      if (count <= 0) return text;
      text.append(buffer.data(), count);
    }
  }

  // The status as waitpid gives it.
  int wait() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

}  // namespace

ScriptResult run_python(std::string_view script, const std::vector<std::string>& arguments) {
  const std::string path = project_home() / script;
  if (access(path.c_str(), R_OK) != 0) {
    throw RunError("{} is missing; set KVBENCH_HOME to the checkout", path);
  }
  std::vector<std::string> command{python(), path};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Child child(std::move(command));
  ScriptResult result{.output = child.read_output()};
  const int status = child.wait();
  if (WIFSIGNALED(status)) {
    result.signal = WTERMSIG(status);
  } else {
    result.status = WEXITSTATUS(status);
  }
  return result;
}

}  // namespace kvbench

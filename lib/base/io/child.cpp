#include "base/io/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/errors.h"
#include "base/interrupt.h"

extern "C" char** environ;

namespace kvbench {

Child::Child(std::vector<std::string> command, std::string_view advice) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> input{};
  if (pipe(ends.data()) != 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, input.data()) != 0) {
    throw RunError("cannot make a pipe: {}", std::strerror(errno));
  }
  for (const int end : {ends[0], ends[1], input[0], input[1]}) fcntl(end, F_SETFD, FD_CLOEXEC);
  output_.reset(ends[0]);
  input_.reset(input[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  close(input[0]);
  if (error != 0) throw RunError("cannot run {}: {}{}", command[0], std::strerror(error), advice);
}

Child::~Child() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  wait();
}

void Child::write_input(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t count = send(input_.get(), text.data(), text.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    text.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string Child::read_output(bool one_line) const {
  constexpr int kPauseMilliseconds = 100;
  std::string text;
  std::array<char, 65536> buffer{};
  while (true) {
    pollfd request{.fd = output_.get(), .events = POLLIN, .revents = 0};
    const bool ready = poll(&request, 1, kPauseMilliseconds) > 0;
    check_interrupt();
    if (!ready) continue;
    const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
    if (count <= 0) return text;
    text.append(buffer.data(), count);
    if (one_line && text.ends_with('\n')) return text;
  }
}

ProgramResult Child::finish() {
  shutdown(input_.get(), SHUT_WR);
  ProgramResult result{.output = read_output()};
  const int status = wait();
  if (WIFSIGNALED(status)) {
    result.signal = WTERMSIG(status);
  } else {
    result.status = WEXITSTATUS(status);
  }
  return result;
}

int Child::wait() {
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  return status;
}

}  // namespace kvbench

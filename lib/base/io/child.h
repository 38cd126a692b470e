#pragma once

#include <sys/types.h>

#include <boost/scope/unique_fd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

struct ProgramResult {
  int status = 0;  // the exit status, if no signal ended the program
  int signal = 0;
  std::string output;
};

// A child process whose standard input and output are connected to ours. It shares our standard
// error, and the destructor kills it if it is still running. reproc is not used here because it
// cannot start a process where the limit on open files is above 2^20, as in some containers.
class Child {
 public:
  // Throws RunError if the program cannot be started. The advice is appended to the message.
  explicit Child(std::vector<std::string> command, std::string_view advice = "");
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // If the child has ended, this does nothing, and read_output then finds the end of its output.
  void write_input(std::string_view text) const;
  // Reads to the end of the output, or with `one_line` to the end of a line. Throws Interrupted.
  [[nodiscard]] std::string read_output(bool one_line = false) const;
  // Closes the child's input and waits for it to end. Throws Interrupted.
  ProgramResult finish();

 private:
  int wait();

  pid_t id_ = 0;
  boost::scope::unique_fd input_;
  boost::scope::unique_fd output_;
};

}  // namespace kvbench

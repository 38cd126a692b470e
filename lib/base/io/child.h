#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

struct ProgramResult {
  int status = 0;  // the exit status, if no signal ended the program
  int signal = 0;
  std::string output;
};

// A program whose standard input is written and whose output is read. It shares our standard error,
// and is killed unless it has finished.
class Child {
 public:
  // Throws RunError, which ends with the advice, if it cannot be started.
  explicit Child(std::vector<std::string> command, std::string_view advice = "");
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // A failure shows in the output, which then ends.
  void write_input(std::string_view text) const;
  // To its end, or until it pauses after a line. Throws Interrupted.
  [[nodiscard]] std::string read_output(bool one_line = false) const;
  // Ends its input, and waits. Throws Interrupted.
  ProgramResult finish();

 private:
  int wait();

  pid_t id_ = 0;
  int input_ = -1;
  int output_ = -1;
};

}  // namespace kvbench

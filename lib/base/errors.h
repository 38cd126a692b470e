#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace kvbench {

// A fault that is explained to the user. The message is formatted as by fmt::format.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The user has to change something: a flag, a config, a data file or a model. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// The input was fine and the work failed. Exit status 3.
class RunError : public Error {
 public:
  using Error::Error;
};

// A signal asked the program to stop. Exit status 130.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted") {}
};

}  // namespace kvbench

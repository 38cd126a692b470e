#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/params.h"

// A command is a struct with `void declare(Options&)` and `int run()`, in a file of its own:
//   const RegisterCommand<Tasks> kTasks{"tasks", "Lists the tasks.", "kvbench tasks ruler"};
// Only command_line.cpp includes the parser, which is slow to compile.
namespace kvbench::cli {

enum ExitStatus : uint8_t {
  kDone = 0,
  kCheckFailed = 1,
  kBadInput = 2,
  kRunFailed = 3,
  kInterrupted = 130,
};

// A name is "--flag" or, for a positional argument, "DIR". A field's value is its default. An
// option whose field is a vector may be repeated, and such a positional takes all that are left.
class Options {
 public:
  enum class Kind : uint8_t { kFlag, kNumber, kText };
  struct Shape {
    Kind kind;
    bool is_list;
  };

  // T is int64_t or double, or an optional or a vector of either.
  template <typename T>
  void add(std::string_view name, T& field, Range range, std::string_view help) {
    params_.add(name, field, range, help);
    shapes_.push_back({Kind::kNumber, kIsList<T>});
  }

  // T is std::string, or an optional or a vector of it.
  template <typename T>
  void add(std::string_view name, T& field, const Choices& choices, std::string_view help) {
    params_.add(name, field, choices, help);
    shapes_.push_back({Kind::kText, kIsList<T>});
  }

  // Any text.
  template <typename T>
  void add(std::string_view name, T& field, std::string_view help) {
    add(name, field, Choices{}, help);
  }

  // A flag without a value.
  void add(std::string_view name, bool& field, std::string_view help) {
    params_.add(name, field, help);
    shapes_.push_back({Kind::kFlag, false});
  }

  // Makes the option that was added last one that must be given.
  void require() { params_.require(); }

  [[nodiscard]] const std::vector<Params::Entry>& entries() const { return params_.entries(); }
  [[nodiscard]] const std::vector<Shape>& shapes() const { return shapes_; }

 private:
  template <typename T>
  static constexpr bool kIsList =
      requires(T field) { requires std::is_same_v<T, std::vector<typename T::value_type>>; };

  Params params_;
  std::vector<Shape> shapes_;
};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view example;
  // Declares the options of a new instance, and returns the function that runs it.
  std::function<int()> (*prepare)(Options&);
  // If it is set, it gets the command's words as they are, unless they only ask for help.
  int (*forward)(const std::vector<std::string>&) = nullptr;
};

std::vector<Command>& commands();

// run() returns an exit status. If it throws, the kind of exception decides the status.
template <typename T>
struct RegisterCommand {
  RegisterCommand(std::string_view name, std::string_view summary,
                  std::string_view example) noexcept {
    commands().push_back({name, summary, example, [](Options& options) -> std::function<int()> {
                            auto command = std::make_shared<T>();
                            command->declare(options);
                            return [command] { return command->run(); };
                          }});
  }
};

// A command that leaves its arguments to another program.
struct RegisterForwarder {
  RegisterForwarder(std::string_view name, std::string_view summary, std::string_view example,
                    int (*forward)(const std::vector<std::string>&)) noexcept {
    commands().push_back(
        {name, summary, example, [](Options&) { return std::function<int()>(); }, forward});
  }
};

// Writes to standard output as it is. Throws RunError if it cannot.
void print_data(std::string_view text);

// Write a line to standard error, with control characters made visible.
void print_note(std::string_view text);
void print_warning(std::string_view text);

}  // namespace kvbench::cli

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/errors.h"
#include "kernels/tensor.h"

namespace kvbench::model {

// A function that a user wrote in TorchScript, compiled from its text without Python.
// Every fault is a RunError "file:line: cause".
class Script {
 public:
  using Value = std::variant<Tensor, int64_t, double, bool, std::string>;
  struct Argument {
    std::string name;
    Value value;  // its default, or else any value of its type
    bool has_default = false;
  };

  // A call of torch.from_file, which is the only operator that reads a file.
  struct FileRead {
    std::string place;                   // "file:line"
    std::optional<std::string> literal;  // the name, if it is written there
  };

  // Imports are skipped; `torch`, `F` and `math` are always there.
  Script(std::string file, const std::string& text, const std::string& function);
  ~Script();

  [[nodiscard]] const std::vector<Argument>& arguments() const { return arguments_; }
  [[nodiscard]] const std::vector<FileRead>& file_reads() const { return file_reads_; }
  // Its random draws on the CPU and on `device` follow from `seed`. It can read only `files`.
  [[nodiscard]] Tensor call(const std::vector<Value>& values, at::Device device, uint64_t seed,
                            const std::vector<std::string>& files) const;

  // Faults that the caller finds, placed at the function's first line or its last statement.
  [[nodiscard]] RunError in_signature(std::string_view cause) const;
  [[nodiscard]] RunError in_result(std::string_view cause) const;

 private:
  struct Compiled;

  std::string file_;
  std::unique_ptr<Compiled> compiled_;
  std::vector<Argument> arguments_;
  std::vector<FileRead> file_reads_;
};

}  // namespace kvbench::model

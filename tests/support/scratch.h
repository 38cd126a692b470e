#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/errors.h"
#include "base/io/files.h"

namespace kvbench {

// The message of the InputError that `action` throws, or "no error".
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

// A temporary folder that is removed with all in it.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "kvbench-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw RunError("cannot create {}", name);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(std::string_view name, std::string_view bytes) const {
    write_atomically(path_ / name, bytes);
    return path_ / name;
  }

  // As error_of, with this folder left out of the paths in the message.
  template <typename Action>
  [[nodiscard]] std::string error_in(const Action& action) const {
    std::string message = error_of(action);
    const std::string prefix = path_ / "";
    for (size_t at = message.find(prefix); at != std::string::npos; at = message.find(prefix)) {
      message.erase(at, prefix.size());
    }
    return message;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace kvbench

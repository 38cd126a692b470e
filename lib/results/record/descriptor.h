#pragma once

#include <boost/scope/unique_fd.hpp>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace kvbench::results {

// Where a line lies in its file, in bytes.
struct LinePlace {
  int64_t offset = 0;
  int64_t size = 0;
};

// The message for the current errno.
std::string last_system_error();

// An open file that is read and written byte for byte.
class Descriptor {
 public:
  Descriptor() = default;
  // `flags` are those of open(2). Throws InputError.
  Descriptor(std::filesystem::path path, int flags);

  [[nodiscard]] int get() const { return number_.get(); }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  // The result is shorter than asked only at the end of the file.
  [[nodiscard]] std::string read(LinePlace place) const;
  // Returns false if not all bytes were written, and errno then says why.
  [[nodiscard]] bool write(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
  boost::scope::unique_fd number_;
};

}  // namespace kvbench::results

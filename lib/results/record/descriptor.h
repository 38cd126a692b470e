#pragma once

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

// What errno says.
std::string last_system_error();

// An open file that is read and written byte for byte.
class Descriptor {
 public:
  Descriptor() = default;
  // `flags` are those of open(2). Throws InputError.
  Descriptor(std::filesystem::path path, int flags);
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  // Shorter than asked only at the end of the file.
  [[nodiscard]] std::string read(LinePlace place) const;
  // False if not all was written, and then errno tells why.
  [[nodiscard]] bool write(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
  int number_ = -1;
};

}  // namespace kvbench::results

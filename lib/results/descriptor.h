#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace kvbench {

// Where a line lies in its file, in bytes.
struct LinePlace {
  int64_t offset = 0;
  int64_t size = 0;
};

// An open file. Child processes do not inherit it, so none can outlive a run and keep its lock.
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

 private:
  std::filesystem::path path_;
  int number_ = -1;
};

}  // namespace kvbench

#pragma once

#include <boost/scope/unique_fd.hpp>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

// Reading and writing files. Every message starts with the path. A file that cannot be opened or
// read is an InputError; a write that fails once it has begun is a RunError.
namespace kvbench {

constexpr size_t kMiB = size_t{1} << 20U;
constexpr size_t kLargestFile = 256 * kMiB;
constexpr size_t kLongestLine = 64 * kMiB;

// Returns the file's bytes unchanged. It may be a pipe.
std::string read_bytes(const std::filesystem::path& path, size_t limit = kLargestFile);

// Returns the file as valid UTF-8 whose lines end in LF. It may be saved in UTF-8 or UTF-16, with
// LF, CRLF or CR. Anything else is refused as "path:line:column: cause".
std::string read_text(const std::filesystem::path& path, size_t limit = kLargestFile);

enum class Encoding : uint8_t { kUtf8, kUtf16Little, kUtf16Big };

// Reads a file of any size line by line, decoded as by read_text.
class LineReader {
 public:
  explicit LineReader(std::filesystem::path path, size_t longest_line = kLongestLine);

  // Gives the next line without its line end, or returns false after the last.
  bool next(std::string& line);

  // The number of the line that was read last, counted from 1, and its offset in the file.
  [[nodiscard]] int64_t line_number() const { return line_number_; }
  [[nodiscard]] int64_t line_offset() const { return line_offset_; }

  // Goes back to a line that was read before.
  void seek(int64_t line_offset, int64_t line_number);

 private:
  // Reads until `count` unread bytes are in the buffer. Returns false if the file ends first.
  bool has(size_t count);

  std::filesystem::path path_;
  size_t longest_line_;
  std::ifstream file_;
  Encoding encoding_ = Encoding::kUtf8;
  std::string buffer_;
  int64_t buffer_offset_ = 0;  // where the buffer starts in the file
  size_t position_ = 0;        // the first unread byte of the buffer
  int64_t line_number_ = 0;
  int64_t line_offset_ = 0;
};

// Returns false if not all bytes were written, and errno then says why.
[[nodiscard]] bool write_all(int descriptor, std::string_view bytes);

// Creates a folder and its parents, unless they exist.
void make_folders(const std::filesystem::path& folder);

// A file that appears whole on commit, or not at all. Missing folders are created. If the path is a
// symbolic link, its target is replaced. Devices and pipes such as /dev/stdout are written
// directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;     // where the path leads
  std::filesystem::path temporary_;  // empty if the path is written directly, or once committed
  boost::scope::unique_fd descriptor_;
};

void write_atomically(const std::filesystem::path& path, std::string_view bytes);

// An exclusive lock on a file, which is created if needed and never removed. The system releases it
// when the process ends, however it ends; child programs do not inherit it.
class FileLock {
 public:
  // Waits for the lock. Throws Interrupted if a signal comes first.
  static FileLock acquire(const std::filesystem::path& path);
  // Returns nothing if another holder has the lock.
  static std::optional<FileLock> try_acquire(const std::filesystem::path& path);

 private:
  explicit FileLock(int descriptor) : descriptor_(descriptor) {}

  boost::scope::unique_fd descriptor_;
};

}  // namespace kvbench

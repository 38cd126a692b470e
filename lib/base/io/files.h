#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

// Reading and writing files. Every message starts with the path. A file that cannot be opened or
// read is an InputError; a write that fails once it has begun is a RunError.
namespace kvbench {

constexpr size_t kMiB = size_t{1} << 20U;
constexpr size_t kLargestFile = 256 * kMiB;
constexpr size_t kLongestLine = 64 * kMiB;

// The file as it is. Pipes work too.
std::string read_bytes(const std::filesystem::path& path, size_t limit = kLargestFile);

// The file as valid UTF-8 whose lines end in LF. It may be UTF-8 or UTF-16, with or without a
// byte-order mark, with LF, CRLF or CR. Anything else is refused as "path:line:column: cause".
std::string read_text(const std::filesystem::path& path, size_t limit = kLargestFile);

class LineSource;

// Reads a file of any size line by line, decoded as by read_text.
class LineReader {
 public:
  explicit LineReader(const std::filesystem::path& path, size_t longest_line = kLongestLine);
  LineReader(LineReader&& other) noexcept;
  LineReader& operator=(LineReader&& other) noexcept;
  ~LineReader();

  // Gives the next line without its end, blank ones too; false after the last. When it throws for
  // a line that is not valid text, the reader has moved past that line and can go on.
  bool next(std::string& line);

  // Of the line that was read last: its number, from 1,
  [[nodiscard]] int64_t line_number() const;
  // and the offset of its first byte in the file.
  [[nodiscard]] int64_t line_offset() const;

  // Makes a line that was read before the next one again.
  void seek(int64_t line_offset, int64_t line_number);

 private:
  std::unique_ptr<LineSource> source_;
};

// Creates a folder and its parents, unless they exist.
void make_folders(const std::filesystem::path& folder);

// A file that appears whole on commit, or not at all. Missing folders are created. A link keeps
// pointing at it. Devices and pipes such as /dev/stdout are written directly.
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
  int descriptor_ = -1;
};

void write_atomically(const std::filesystem::path& path, std::string_view bytes);

// An exclusive lock on a file, which is created if need be and stays. The system releases it when
// the process ends, however it ends; child programs do not inherit it.
class FileLock {
 public:
  // Waits for the lock. Throws Interrupted if a signal comes first.
  static FileLock acquire(const std::filesystem::path& path);
  // Nothing if the lock is held elsewhere.
  static std::optional<FileLock> try_acquire(const std::filesystem::path& path);

  FileLock(FileLock&& other) noexcept;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

 private:
  explicit FileLock(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace kvbench

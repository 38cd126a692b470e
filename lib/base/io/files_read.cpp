#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/file_kind.h"
#include "base/io/files.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

std::string describe_size(size_t bytes) {
  return bytes % kMiB == 0 ? fmt::format("{} MiB", bytes / kMiB) : fmt::format("{} bytes", bytes);
}

class InputFile {
 public:
  InputFile(const std::filesystem::path& path, size_t limit)
      : name_(path.string()), limit_(limit), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail();
    struct stat status{};
    if (fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) known_size_ = status.st_size;
  }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() { close(descriptor_); }

  // False at the end of the file.
  bool append_block(std::string& bytes) {
    constexpr size_t kBlock = size_t{1} << 16U;
    check_interrupt();
    const size_t old_size = bytes.size();
    bytes.resize(old_size + kBlock);
    ssize_t count = -1;
    while (count < 0) {
      count = read(descriptor_, &bytes[old_size], kBlock);
      if (count < 0 && errno != EINTR) fail();
    }
    bytes.resize(old_size + count);
    offset_ += count;
    if (known_size_ > limit_ || offset_ > limit_) {
      throw InputError("{}: the file is larger than the limit of {}", name_, describe_size(limit_));
    }
    return count > 0;
  }

  void seek(size_t offset) {
    if (lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail();
    offset_ = offset;
  }

  [[nodiscard]] size_t offset() const { return offset_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  [[noreturn]] void fail() const {
    throw InputError("{}: cannot read: {}", name_, std::strerror(errno));
  }

  std::string name_;
  size_t limit_;
  int descriptor_;
  size_t known_size_ = 0;
  size_t offset_ = 0;
};

enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

struct FileStart {
  Encoding encoding = Encoding::kUtf8;
  size_t mark_size = 0;
};

FileStart detect_encoding(std::string_view bytes, const std::string& name) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    throw InputError("{}: the file is UTF-32; save it as UTF-8", name);
  }
  check_is_text(bytes, name);
  if (bytes.starts_with("\xef\xbb\xbf")) return {Encoding::kUtf8, 3};
  if (bytes.starts_with("\xff\xfe")) return {Encoding::kUtf16Little, 2};
  if (bytes.starts_with("\xfe\xff")) return {Encoding::kUtf16Big, 2};
  // Without a mark, UTF-16 shows in the zero halves of two Latin characters.
  const auto is_zero_only_at = [&](size_t half) {
    return bytes.size() >= 4 && bytes[half] == 0 && bytes[half + 2] == 0 && bytes[1 - half] != 0 &&
           bytes[3 - half] != 0;
  };
  if (is_zero_only_at(1)) return {Encoding::kUtf16Little, 0};
  if (is_zero_only_at(0)) return {Encoding::kUtf16Big, 0};
  return {};
}

char32_t unit_at(std::string_view bytes, Encoding encoding) {
  const char32_t first = static_cast<unsigned char>(bytes[0]);
  if (encoding == Encoding::kUtf8) return first;
  const char32_t second = static_cast<unsigned char>(bytes[1]);
  return encoding == Encoding::kUtf16Big ? (first << 8U) | second : (second << 8U) | first;
}

std::string decode_utf16(std::string_view bytes, Encoding encoding, const std::string& name,
                         int64_t line_number) {
  std::string line;
  const auto fail = [&](std::string_view cause) {
    throw InputError("{}: invalid UTF-16 ({})", place_in(name, line, line.size(), line_number),
                     cause);
  };
  const auto pop_unit = [&] {
    if (bytes.size() < 2) fail("half a character");
    const char32_t unit = unit_at(bytes, encoding);
    bytes.remove_prefix(2);
    return unit;
  };
  while (!bytes.empty()) {
    char32_t code_point = pop_unit();
    if (code_point >= 0xd800 && code_point < 0xe000) {
      const char32_t low = code_point < 0xdc00 && !bytes.empty() ? pop_unit() : 0;
      if (low < 0xdc00 || low >= 0xe000) fail("a lone surrogate");
      code_point = 0x10000 + ((code_point - 0xd800) << 10U) + (low - 0xdc00);
    }
    append_code_point(line, code_point);
  }
  return line;
}

}  // namespace

// Lines are split before they are decoded, so that offsets are those of the file.
class LineSource {
 public:
  LineSource(const std::filesystem::path& path, size_t longest_line, size_t largest_file)
      : file_(path, largest_file), longest_line_(longest_line) {
    has(4);
    const FileStart start = detect_encoding(buffer_, file_.name());
    encoding_ = start.encoding;
    unit_ = encoding_ == Encoding::kUtf8 ? 1 : 2;
    position_ = start.mark_size;
  }

  bool next(std::string& line) {
    if (!has(1)) return false;
    offset = static_cast<int64_t>(file_.offset() - (buffer_.size() - position_));
    ++number;
    line.clear();
    ended = false;
    while (!ended && has(unit_)) ended = take_buffered_part(line);
    if (!ended) line.append(buffer_, std::exchange(position_, buffer_.size()));
    if (encoding_ == Encoding::kUtf8) {
      check_utf8(line, file_.name(), number);
    } else {
      line = decode_utf16(line, encoding_, file_.name(), number);
    }
    return true;
  }

  void seek(int64_t line_offset, int64_t line_number) {
    file_.seek(line_offset);
    buffer_.clear();
    position_ = 0;
    number = line_number - 1;
  }

  int64_t number = 0;
  int64_t offset = 0;
  bool ended = false;

 private:
  // Reads on until `count` bytes are buffered, if the file has them.
  bool has(size_t count) {
    while (buffer_.size() - position_ < count) {
      buffer_.erase(0, std::exchange(position_, 0));
      if (!file_.append_block(buffer_)) return false;
    }
    return true;
  }

  [[nodiscard]] char32_t next_unit() const {
    return unit_at({&buffer_[position_], unit_}, encoding_);
  }

  // True if the line's end was reached and passed.
  bool take_buffered_part(std::string& line) {
    const size_t start = position_;
    char32_t unit = 0;
    for (; position_ + unit_ <= buffer_.size(); position_ += unit_) {
      unit = next_unit();
      if (unit == '\n' || unit == '\r') break;
    }
    line.append(buffer_, start, position_ - start);
    if (line.size() > longest_line_) {
      throw InputError("{}:{}: the line is longer than the limit of {}", file_.name(), number,
                       describe_size(longest_line_));
    }
    if (unit != '\n' && unit != '\r') return false;
    position_ += unit_;
    if (unit == '\r' && has(unit_) && next_unit() == '\n') {
      position_ += unit_;
    }
    return true;
  }

  InputFile file_;
  size_t longest_line_;
  Encoding encoding_ = Encoding::kUtf8;
  size_t unit_ = 1;
  std::string buffer_;
  size_t position_ = 0;
};

std::string read_bytes(const std::filesystem::path& path, size_t limit) {
  InputFile file(path, limit);
  std::string bytes;
  while (file.append_block(bytes)) {
  }
  return bytes;
}

std::string read_text(const std::filesystem::path& path, size_t limit) {
  LineSource source(path, limit, limit);
  std::string text;
  for (std::string line; source.next(line);) {
    text += line;
    if (source.ended) text += '\n';
  }
  return text;
}

LineReader::LineReader(const std::filesystem::path& path, size_t longest_line)
    : source_(std::make_unique<LineSource>(path, longest_line, SIZE_MAX)) {}
LineReader::LineReader(LineReader&& other) noexcept = default;
LineReader& LineReader::operator=(LineReader&& other) noexcept = default;
LineReader::~LineReader() = default;

bool LineReader::next(std::string& line) { return source_->next(line); }
int64_t LineReader::line_number() const { return source_->number; }
int64_t LineReader::line_offset() const { return source_->offset; }

void LineReader::seek(int64_t line_offset, int64_t line_number) {
  source_->seek(line_offset, line_number);
}

}  // namespace kvbench

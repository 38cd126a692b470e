#include <iconv.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/file_kind.h"
#include "base/io/files.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

std::string describe_size(size_t bytes) {
  return bytes % kMiB == 0 ? fmt::format("{} MiB", bytes / kMiB) : fmt::format("{} bytes", bytes);
}

// Returns false at the end of the file.
bool append_block(std::ifstream& file, const fs::path& path, std::string& bytes) {
  constexpr size_t kBlock = size_t{1} << 16U;
  check_interrupt();
  const size_t old_size = bytes.size();
  bytes.resize(old_size + kBlock);
  if (file.read(&bytes[old_size], kBlock).fail() && !file.eof()) {
    throw InputError("{}: cannot read: {}", path.string(), std::strerror(errno));
  }
  bytes.resize(old_size + file.gcount());
  return bytes.size() > old_size;
}

// Without a byte-order mark, UTF-16 shows in the zero bytes of two Latin characters.
Encoding encoding_of(std::string_view start, const fs::path& path) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) {
    throw InputError("{}: the file is UTF-32; save it as UTF-8", path.string());
  }
  check_is_text(start, path);
  const auto has_zeros = [&](size_t at) {
    return start.size() >= 4 && start[at] == 0 && start[at + 2] == 0;
  };
  if (start.starts_with("\xff\xfe") || has_zeros(1)) return Encoding::kUtf16Little;
  return start.starts_with("\xfe\xff") || has_zeros(0) ? Encoding::kUtf16Big : Encoding::kUtf8;
}

// Converts to UTF-8, and removes a byte-order mark at the start of the file.
std::string decoded(std::string text, Encoding encoding, const fs::path& path, int64_t line) {
  size_t left = 0;
  if (encoding != Encoding::kUtf8) {
    std::string wide = std::exchange(text, std::string(text.size() / 2 * 3, '\0'));
    char* from = wide.data();
    char* to = text.data();
    size_t room = text.size();
    left = wide.size();
    auto* codec = iconv_open("UTF-8", encoding == Encoding::kUtf16Big ? "UTF-16BE" : "UTF-16LE");
    iconv(codec, &from, &left, &to, &room);
    iconv_close(codec);
    text.resize(text.size() - room);
  }
  if (line == 1 && text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (left == 0) return text;
  throw InputError("{}: invalid UTF-16", place_in(path.string(), text, text.size(), line));
}

}  // namespace

std::string read_bytes(const fs::path& path, size_t limit) {
  std::error_code unknown;
  const uintmax_t size = fs::file_size(path, unknown);
  bool fits = unknown || size <= limit;
  std::string bytes;
  for (std::ifstream file(path, std::ios::binary); fits && append_block(file, path, bytes);) {
    fits = bytes.size() <= limit;
  }
  if (fits) return bytes;
  throw InputError("{}: the file is larger than the limit of {}", path.string(),
                   describe_size(limit));
}

std::string read_text(const fs::path& path, size_t limit) {
  std::string text = read_bytes(path, limit);
  const Encoding encoding = encoding_of(text, path);
  text = decoded(std::move(text), encoding, path, 1);
  size_t size = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[size++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(size);
  check_utf8(text, path.string());
  return text;
}

LineReader::LineReader(fs::path path, size_t longest_line)
    : path_(std::move(path)), longest_line_(longest_line), file_(path_, std::ios::binary) {
  has(4);
  encoding_ = encoding_of(buffer_, path_);
}

bool LineReader::has(size_t count) {
  while (buffer_.size() - position_ < count) {
    buffer_offset_ += static_cast<int64_t>(position_);
    buffer_.erase(0, std::exchange(position_, 0));
    if (!append_block(file_, path_, buffer_)) return false;
  }
  return true;
}

// Lines are split before they are decoded, so that their offsets are those of the file.
bool LineReader::next(std::string& line) {
  const size_t unit = encoding_ == Encoding::kUtf8 ? 1 : 2;
  const size_t low = encoding_ == Encoding::kUtf16Big ? 1 : 0;
  const auto is_at = [&](size_t offset, char character) {
    const char* bytes = &buffer_[position_ + offset];
    return bytes[low] == character && (unit == 1 || bytes[1 - low] == 0);
  };
  if (!has(1)) return false;
  line_offset_ = buffer_offset_ + static_cast<int64_t>(position_);
  ++line_number_;
  size_t size = 0;
  for (; has(size + unit) && !is_at(size, '\n') && !is_at(size, '\r'); size += unit) {
    if (size < longest_line_) continue;
    throw InputError("{}:{}: the line is longer than the limit of {}", path_.string(), line_number_,
                     describe_size(longest_line_));
  }
  line.assign(buffer_, position_, has(size + unit) ? size : std::string::npos);
  position_ += line.size();
  for (const char end : {'\r', '\n'}) {
    if (has(unit) && is_at(0, end)) position_ += unit;
  }
  line = decoded(std::move(line), encoding_, path_, line_number_);
  check_utf8(line, path_.string(), line_number_);
  return true;
}

void LineReader::seek(int64_t line_offset, int64_t line_number) {
  file_.clear();
  file_.seekg(line_offset);
  buffer_.clear();
  position_ = 0;
  buffer_offset_ = line_offset;
  line_number_ = line_number - 1;
}

}  // namespace kvbench

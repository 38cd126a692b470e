#include "model/checksums.h"

#include <caffe2/serialize/crc_alt.h>
#include <caffe2/serialize/inline_container.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/errors.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/paths.h"

namespace kvbench::model {
namespace {

namespace fs = std::filesystem;

// A smaller file is checked on every use, since that takes only hundredths of a second.
constexpr size_t kLargeFile = 64 * kMiB;

struct Member {
  std::string name;  // without the archive's own folder, as libtorch names it
  uint64_t crc;
};

uint64_t little_endian(std::string_view bytes, size_t offset, size_t size) {
  uint64_t number = 0;
  while (size > 0) number = number << 8U | static_cast<unsigned char>(bytes.at(offset + --size));
  return number;
}

// libtorch's reader neither compares the CRCs nor shows them, so they are taken from the zip's
// central directory. The offsets are those of PKWARE's APPNOTE.TXT, sections 4.3.12 to 4.3.16.
std::vector<Member> list_members(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](uint64_t offset, size_t size) {
    std::string bytes(size, '\0');
    file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
    return bytes;
  };
  constexpr uint64_t kLongestEnd = 20 + 22 + 65535;  // zip64's locator, the end record, a comment
  const uint64_t size = fs::file_size(path);
  const std::string tail = read(size - std::min(size, kLongestEnd), std::min(size, kLongestEnd));
  const std::string end = tail.substr(tail.rfind("PK\5\6") - 20);
  const bool is_zip64 = end.starts_with("PK\6\7");
  uint64_t offset = is_zip64 ? little_endian(read(little_endian(end, 8, 8), 56), 48, 8)
                             : little_endian(end, 20 + 16, 4);
  constexpr size_t kHeaderSize = 46;
  std::vector<Member> members;
  for (std::string header; (header = read(offset, kHeaderSize)).starts_with("PK\1\2");) {
    const std::string name = read(offset + kHeaderSize, little_endian(header, 28, 2));
    if (!name.ends_with('/')) {
      members.push_back({name.substr(name.find('/') + 1), little_endian(header, 16, 4)});
    }
    offset +=
        kHeaderSize + name.size() + little_endian(header, 30, 2) + little_endian(header, 32, 2);
  }
  return members;
}

uint32_t compute_crc(caffe2::serialize::PyTorchStreamReader& archive, const std::string& name) {
  const size_t size = archive.getRecordSize(name);
  std::string chunk(std::min(size, kMiB), '\0');
  auto chunks = archive.createChunkReaderIter(name, size, chunk.size());
  uint32_t crc = 0;
  while (const size_t count = chunks.next(chunk.data())) {
    check_interrupt();
    crc = crc32_fast(chunk.data(), count, crc);
  }
  return crc;
}

bool validate(const fs::path& path) {
  try {
    caffe2::serialize::PyTorchStreamReader archive(path.string());
    const std::vector<Member> members = list_members(path);
    return !members.empty() && std::ranges::all_of(members, [&](const Member& member) {
      return compute_crc(archive, member.name) == member.crc;
    });
  } catch (const Interrupted&) {
    throw;
  } catch (const std::exception&) {
    return false;  // the archive's own structure is damaged
  }
}

// The path of an empty folder in the cache. It exists if this version of the file has passed.
fs::path stamp_of(const fs::path& path, const struct stat& status) {
  Hasher state;
  state.add(static_cast<uint64_t>(status.st_ino)).add(static_cast<uint64_t>(status.st_size));
  state.add(static_cast<uint64_t>(status.st_ctime));
  state.add(static_cast<uint64_t>(fs::last_write_time(path).time_since_epoch().count()));
  return cache_folder() / "checked" / state.hex();
}

}  // namespace

bool has_valid_checksums(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  if (static_cast<size_t>(status.st_size) < kLargeFile) return validate(path);
  fs::path stamp;
  try {
    stamp = stamp_of(path, status);
  } catch (const InputError&) {
    return validate(path);  // there is no cache
  }
  std::error_code read_only;  // with a read-only cache, the file is checked every time
  if (fs::exists(stamp, read_only)) return true;
  if (!validate(path)) return false;
  fs::create_directories(stamp, read_only);
  return true;
}

}  // namespace kvbench::model

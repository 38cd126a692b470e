#include "results/record/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/io/files.h"

namespace kvbench::results {

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor::Descriptor(std::filesystem::path path, int flags) : path_(std::move(path)) {
  constexpr mode_t kReadWrite = 0666;
  number_.reset(::open(path_.c_str(), flags | O_CLOEXEC, kReadWrite));
  if (!number_) throw InputError("{}: cannot open: {}", path_.string(), last_system_error());
}

int64_t Descriptor::size() const {
  struct stat status{};
  if (::fstat(get(), &status) != 0) {
    throw InputError("{}: cannot read: {}", path_.string(), last_system_error());
  }
  return status.st_size;
}

std::string Descriptor::read(LinePlace place) const {
  std::string bytes(place.size, '\0');
  int64_t filled = 0;
  while (filled < place.size) {
    const ssize_t count =
        ::pread(get(), bytes.data() + filled, place.size - filled, place.offset + filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) {
      throw InputError("{}: cannot read: {}", path_.string(), last_system_error());
    }
    if (count > 0) filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

bool Descriptor::write(std::string_view bytes) const { return write_all(get(), bytes); }

}  // namespace kvbench::results

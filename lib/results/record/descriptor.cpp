#include "results/record/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/errors.h"

namespace kvbench::results {

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor::Descriptor(std::filesystem::path path, int flags) : path_(std::move(path)) {
  constexpr mode_t kReadWrite = 0666;
  number_ = ::open(path_.c_str(), flags | O_CLOEXEC, kReadWrite);
  if (number_ < 0) throw InputError("{}: cannot open: {}", path_.string(), last_system_error());
}

Descriptor::Descriptor(Descriptor&& other) noexcept
    : path_(std::move(other.path_)), number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

int64_t Descriptor::size() const {
  struct stat status{};
  if (::fstat(number_, &status) != 0) {
    throw InputError("{}: cannot read: {}", path_.string(), last_system_error());
  }
  return status.st_size;
}

std::string Descriptor::read(LinePlace place) const {
  std::string bytes(place.size, '\0');
  int64_t filled = 0;
  while (filled < place.size) {
    const ssize_t count =
        ::pread(number_, bytes.data() + filled, place.size - filled, place.offset + filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) {
      throw InputError("{}: cannot read: {}", path_.string(), last_system_error());
    }
    if (count > 0) filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(number_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace kvbench::results

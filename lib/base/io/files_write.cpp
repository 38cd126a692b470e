#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/output.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

template <typename Kind>
[[noreturn]] void fail(const fs::path& path, std::string_view action) {
  const char* cause = std::strerror(errno);
  throw Kind("{}: cannot {}: {}", path.string(), action, cause);
}

fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int link = 0; link < kMostLinks && fs::is_symlink(path, ignored); ++link) {
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return path;
}

// When the shell redirects one of these paths to a file, that file must not be replaced.
bool names_a_descriptor(const fs::path& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.parent_path() == "/dev/fd";
}

int create_temporary(const fs::path& folder, fs::path& temporary) {
  static std::atomic<int> count{0};
  while (true) {
    // A killed process, or one on another host, may have used the name.
    temporary = folder / fmt::format(".kvbench-{}-{}.tmp", getpid(), count++);
    const int descriptor =
        open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode);
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

}  // namespace

bool holds_data(const fs::path& path) {
  std::error_code absent;
  return !names_a_descriptor(path) && fs::is_regular_file(path, absent) &&
         fs::file_size(path, absent) > 0;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

void make_folders(const fs::path& folder) {
  if (folder.empty()) return;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("{}: cannot create the folder: {}", folder.string(), error.message());
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path), target_(follow_links(path)) {
  if (!path.has_filename()) throw InputError("cannot write \"{}\": name a file", path.string());
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && (!S_ISREG(existing.st_mode) || names_a_descriptor(path))) {
    descriptor_.reset(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!descriptor_) fail<InputError>(path, "write");
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) fail<InputError>(path, "write");
  make_folders(target_.parent_path());
  descriptor_.reset(create_temporary(target_.parent_path(), temporary_));
  if (!descriptor_) fail<InputError>(path, "write");
  if (exists) fchmod(descriptor_.get(), existing.st_mode & 0777U);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_.get(), bytes)) fail<RunError>(path_, "write");
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  if (fsync(descriptor_.get()) != 0) fail<RunError>(path_, "write");
  descriptor_.reset();
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail<RunError>(path_, "replace");
  temporary_.clear();
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

std::optional<FileLock> FileLock::try_acquire(const fs::path& path) {
  make_folders(path.parent_path());
  // NFS grants an exclusive lock only on a file that is open for writing.
  FileLock lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kNewFileMode));
  if (!lock.descriptor_) fail<InputError>(path, "lock");
  if (flock(lock.descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) return std::nullopt;
  // Lustre without its flock option, and NFS without its lock service, have no fcntl locks either.
  if (errno != ENOSYS && errno != ENOLCK && errno != EOPNOTSUPP) fail<RunError>(path, "lock");
  fmt::print(stderr,
             "warning: {:?}: this file system has no locks, so a second run cannot be kept out; "
             "start only one that writes here\n",
             path.parent_path().string());
  return lock;
}

FileLock FileLock::acquire(const fs::path& path) {
  // A blocking flock would be restarted after a signal, and so ignore Ctrl-C.
  constexpr useconds_t kPauseMicroseconds = 50'000;
  while (true) {
    if (auto lock = try_acquire(path)) return std::move(*lock);
    check_interrupt();
    usleep(kPauseMicroseconds);
  }
}

}  // namespace kvbench

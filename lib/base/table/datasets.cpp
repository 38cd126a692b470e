#include "base/table/datasets.h"

#include <algorithm>
#include <cctype>

#include "base/errors.h"
#include "base/hash.h"
#include "base/io/files.h"
#include "base/io/paths.h"
#include "base/io/python.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

// Runs dataset.py unless its output for these arguments is already in LABEL-HASH/VERSION/. That
// folder appears atomically, and replaces any other version.
std::vector<fs::path> cached_files(const std::string& name, const std::string& version,
                                   std::vector<std::string> arguments) {
  constexpr size_t kLongestLabel = 64;
  std::string label = fs::path(name).filename().string().substr(0, kLongestLabel);
  std::ranges::replace_if(label, [](unsigned char byte) { return std::isalnum(byte) == 0; }, '_');
  Hasher identity;
  for (const std::string& argument : arguments) identity.add(argument);
  const fs::path entry = cache_folder() / "datasets" / fmt::format("{}-{}", label, identity.hex());
  if (!fs::exists(entry / version)) {
    const FileLock lock = FileLock::acquire(entry.string() + ".lock");
    if (!fs::exists(entry / version)) {
      fs::remove_all(entry);
      make_folders(entry / "partial");
      arguments.insert(arguments.begin(), "--output=" + (entry / "partial").string());
      check_script(run_python("apps/export/dataset.py", arguments),
                   name + ": the data set's reader");
      fs::rename(entry / "partial", entry / version);
    }
  }
  std::vector<fs::path> files(fs::directory_iterator(entry / version), {});
  std::ranges::sort(files);
  return files;
}

fs::path converted(const fs::path& file, const std::string& option) {
  std::error_code fault;
  const uintmax_t size = fs::file_size(file, fault);
  if (fault) throw InputError("{}: cannot read: {}", file.string(), fault.message());
  Hasher version;
  version.add(size).add(
      static_cast<uint64_t>(fs::last_write_time(file).time_since_epoch().count()));
  return cached_files(file, version.hex(), {option + fs::absolute(file).string()}).at(0);
}

}  // namespace

std::vector<fs::path> fetch_dataset(const std::string& name,
                                    const std::vector<std::string>& patterns) {
  std::vector<std::string> arguments{"--hub=" + name};
  for (const std::string& pattern : patterns) arguments.push_back("--pattern=" + pattern);
  return cached_files(name, "files", std::move(arguments));
}

fs::path parquet_as_lines(const fs::path& file) { return converted(file, "--parquet="); }

fs::path unpacked(const fs::path& file) { return converted(file, "--gzip="); }

}  // namespace kvbench

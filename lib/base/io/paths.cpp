#include "base/io/paths.h"

#include <dlfcn.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <system_error>

#include "base/errors.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool is_project_home(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_directory(folder / "datasets" / "ruler", ignored) &&
         fs::is_directory(folder / "apps" / "export", ignored);
}

}  // namespace

fs::path library_file() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&library_file), &info) == 0) return {};
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored);
}

fs::path project_home() {
  std::error_code ignored;
  if (const auto home = from_environment("KVBENCH_HOME")) {
    if (fs::is_directory(*home, ignored)) return fs::absolute(*home);
    throw InputError("KVBENCH_HOME is {}, which is not a folder", home->string());
  }
  for (fs::path folder = library_file(); folder.has_relative_path();) {
    folder = folder.parent_path();
    for (const fs::path& home : {folder, folder / "share" / "kvbench"}) {
      if (is_project_home(home)) return home;
    }
  }
  if (is_project_home(KVBENCH_SOURCE_DIR)) return KVBENCH_SOURCE_DIR;
  throw InputError("cannot find kvbench's datasets folder; set KVBENCH_HOME to the checkout");
}

fs::path cache_folder() {
  if (const auto cache = from_environment("KVBENCH_CACHE")) return fs::absolute(*cache);
  // The XDG specification says to ignore a relative path.
  const auto caches = from_environment("XDG_CACHE_HOME");
  if (caches && caches->is_absolute()) return *caches / "kvbench";
  if (const auto home = from_environment("HOME")) return *home / ".cache" / "kvbench";
  throw InputError("cannot place the cache, since HOME is not set; set KVBENCH_CACHE");
}

fs::path resolve_path(const fs::path& folder, const fs::path& written) {
  const auto home = from_environment("HOME");
  if (home && written.native().starts_with("~/")) return *home / written.native().substr(2);
  const fs::path joined = folder / written;
  return joined.empty() ? fs::current_path() : fs::absolute(joined);
}

}  // namespace kvbench

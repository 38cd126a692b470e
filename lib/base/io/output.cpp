#include "base/io/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <system_error>

#include "base/errors.h"
#include "base/scan.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

// Resolves symbolic links, because a ".." in a relative path would also follow them. A folder that
// cannot be read is taken as it is written.
fs::path real_folder(const fs::path& folder) {
  std::error_code fault;
  const fs::path whole = fs::absolute(folder.empty() ? "." : folder);
  const fs::path real = fs::weakly_canonical(whole, fault);
  return ((fault ? whole.lexically_normal() : real) / "").parent_path();
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// The length of the longest prefix that names an existing folder, including its final slash.
size_t folders_at_start(std::string_view text) {
  size_t length = 0;
  std::error_code absent;
  for (size_t slash = text.find('/', 1); slash != std::string_view::npos;
       slash = text.find('/', slash + 1)) {
    const bool ends_path = slash + 1 == text.size() || contains(" /:,", text.substr(slash + 1, 1));
    if (ends_path || !fs::is_directory(text.substr(0, slash), absent)) break;
    length = slash + 1;
  }
  return length;
}

}  // namespace

void check_replaceable(const fs::path& path, const OutputKind& kind) {
  if (!holds_data(path) || kind.is_ours(path)) return;
  throw InputError("{}: this file is not {} of kvbench, so it is left as it is; {}", path.string(),
                   kind.name, kind.advice);
}

std::string start_of_file(const fs::path& path, size_t size) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("{}: cannot open: {}", path.string(), std::strerror(errno));
  std::string bytes(size, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

std::string portable_path(const fs::path& path, const fs::path& folder) {
  // A file keeps its own name even if it is a link, since samples and cells are named after it.
  std::error_code absent;
  const fs::path target = fs::is_directory(path, absent)
                              ? real_folder(path)
                              : real_folder(path.parent_path()) / path.filename();
  const fs::path base = real_folder(folder);
  const char* variable = std::getenv("HOME");
  const fs::path home = real_folder(variable != nullptr && *variable != '\0' ? variable : "/");
  if (home.has_relative_path() && is_within(target, home) && !is_within(base, home)) {
    return ("~" / target.lexically_relative(home)).string();
  }
  const fs::path below_root = target.relative_path();
  if (below_root.empty() || !is_within(base, "/" / *below_root.begin())) return target.string();
  const fs::path relative = target.lexically_relative(base);
  return (*relative.begin() == ".." ? relative : "." / relative).string();
}

std::string without_folders(std::string_view message) {
  std::string text;
  while (!message.empty()) {
    const bool starts_word = text.empty() || contains(" \t\n\"'`([{<=,", {&text.back(), 1});
    if (starts_word && message.front() == '/') take(message, folders_at_start(message));
    text += take(message, 1);
  }
  return text;
}

}  // namespace kvbench

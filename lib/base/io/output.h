#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

// The rules for what kvbench writes: it replaces only its own files, and leaves the paths of the
// user's machine out of them.
namespace kvbench {

// Whether writing the path would lose something. It would not for an empty file, a device or a
// pipe.
bool holds_data(const std::filesystem::path& path);

struct OutputKind {
  std::string_view name;  // "a report"
  std::function<bool(const std::filesystem::path&)> is_ours;
  std::string_view advice = "choose another name, or pass --force to replace it";
};

// Throws InputError if the path holds data that kvbench did not write as that kind of file.
void check_replaceable(const std::filesystem::path& path, const OutputKind& kind);

// The file's first bytes, or fewer. Throws InputError.
std::string start_of_file(const std::filesystem::path& path, size_t size);

// How a file in `folder` should name an absolute path: relative, with a leading "./" or "../", if
// that spells out nothing above the two; or else with "~/", or else as it is.
std::string portable_path(const std::filesystem::path& path, const std::filesystem::path& folder);

// A message in which each absolute path of this machine has lost its folders.
std::string without_folders(std::string_view message);

}  // namespace kvbench

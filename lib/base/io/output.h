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

// Returns at most `size` bytes from the start of the file. Throws InputError.
std::string start_of_file(const std::filesystem::path& path, size_t size);

// Spells an absolute path for storing in a file in `folder`, without revealing the user's name.
// A path in the home folder starts with "~/" unless `folder` is there too. Otherwise the path is
// relative ("./" or "../") if both lie under one top-level folder, and else it stays absolute.
std::string portable_path(const std::filesystem::path& path, const std::filesystem::path& folder);

// Shortens each absolute path in the message to its last part.
std::string without_folders(std::string_view message);

}  // namespace kvbench

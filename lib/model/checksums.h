#pragma once

#include <filesystem>

namespace kvbench::model {

// Whether the file is a complete zip archive in which every member matches its CRC. A large file is
// checked once, and again only when its size, times or inode change. Throws Interrupted.
bool has_valid_checksums(const std::filesystem::path& path);

}  // namespace kvbench::model

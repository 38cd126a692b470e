#pragma once

#include <filesystem>

namespace kvbench::model {

// Whether the file is a whole zip archive, as a bundle is, in which every member has its CRC.
// A large file is read once, and then again only when its size, times or inode change. Throws
// Interrupted.
bool has_valid_checksums(const std::filesystem::path& path);

}  // namespace kvbench::model

#pragma once

#include <filesystem>
#include <string_view>

namespace kvbench {

// Given a file's first bytes, throws InputError if it is of a known kind that is not text, or if it
// is a Git LFS pointer. The message says what the file is and what to do with it.
void check_is_text(std::string_view start, const std::filesystem::path& path);

// Checks only for a Git LFS pointer, which may also stand in place of a binary file.
void check_is_no_pointer(std::string_view start, const std::filesystem::path& path);

}  // namespace kvbench

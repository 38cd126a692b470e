#pragma once

#include <filesystem>
#include <string_view>

namespace kvbench {

// Given a file's first bytes, throws InputError if it is of a known kind that is not text, or if it
// is a pointer of Git LFS. The message says what the file is and what to do with it.
void check_is_text(std::string_view start, const std::filesystem::path& path);

// The same for a pointer alone, which may stand in place of any file.
void check_is_no_pointer(std::string_view start, const std::filesystem::path& path);

}  // namespace kvbench

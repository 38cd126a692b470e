#pragma once

#include <filesystem>
#include <string>

namespace kvbench::presses {

// A file that a parameter names. The canonical call shows its name and hash, so a cell is the same
// wherever the file lies, and another once the file is edited.
struct PressFile {
  std::string location;  // an absolute path; or as written, if no such file exists
  std::string hash;      // empty if none exists

  [[nodiscard]] bool exists() const { return !hash.empty(); }
  [[nodiscard]] std::string shown() const {
    return exists() ? std::filesystem::path(location).filename().string() + "#" + hash : location;
  }
};

}  // namespace kvbench::presses

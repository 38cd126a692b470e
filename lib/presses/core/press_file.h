#pragma once

#include <filesystem>
#include <string>

namespace kvbench::presses {

// A file that a parameter names. The canonical call shows its name and hash, so moving the file
// keeps the cell's id, and editing it gives a new one.
struct PressFile {
  std::string location;  // an absolute path, or the text as written if there is no such file
  std::string hash;      // empty if none exists

  [[nodiscard]] bool exists() const { return !hash.empty(); }
  [[nodiscard]] std::string shown() const {
    return exists() ? std::filesystem::path(location).filename().string() + "#" + hash : location;
  }
};

}  // namespace kvbench::presses

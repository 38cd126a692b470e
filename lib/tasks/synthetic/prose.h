#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "base/io/paths.h"

namespace kvbench::tasks {

// The bundled books, in the order in which RULER's essay haystack joins them.
constexpr std::array<const char*, 3> kProseNames{"emerson_essays", "thoreau_walden",
                                                 "mill_on_liberty"};

inline std::filesystem::path prose_path(const std::string& name) {
  return project_home() / "datasets" / "prose" / (name + ".txt");
}

}  // namespace kvbench::tasks

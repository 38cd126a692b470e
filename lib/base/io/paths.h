#pragma once

#include <filesystem>

namespace kvbench {

// The path of kvbench's shared library. The executable may belong to another project.
std::filesystem::path library_file();

// The folder that holds configs/, datasets/ and apps/export: $KVBENCH_HOME, else the nearest such
// folder or share/kvbench above the library, else the source tree that it was built from.
std::filesystem::path project_home();

// $KVBENCH_CACHE, else $XDG_CACHE_HOME/kvbench, else ~/.cache/kvbench. It may not exist yet.
std::filesystem::path cache_folder();

// Makes absolute a path that a user wrote in a file in `folder`. It may start with "~/".
std::filesystem::path resolve_path(const std::filesystem::path& folder,
                                   const std::filesystem::path& written);

}  // namespace kvbench

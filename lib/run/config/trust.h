#pragma once

#include <filesystem>
#include <functional>

#include "run/config/config.h"

// Scripts and bundles are code, and a results folder may come from anyone. So a command that reads
// a config out of one runs only the code that the user has run before, or approves now.
namespace kvbench::run {

// Notes in the user's cache that they have run the config's scripts into this folder, and its
// bundle.
void remember_code(const Config& config, const std::filesystem::path& folder);

// Returns if the user approves of running the file, and throws InputError if not. Its message
// continues the name of the config's key.
using Approval = std::function<void(const std::filesystem::path&)>;

// The config in a folder's results.json, for running the cell with that id. The scripts of other
// cells are not even loaded.
Config read_trusted_config(const std::filesystem::path& folder, const std::string& cell,
                           const Approval& approve);

}  // namespace kvbench::run

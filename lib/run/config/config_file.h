#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "run/config/config.h"

namespace kvbench::run {

// Lists the file names of the bundled configs in sorted order.
std::vector<std::string> bundled_configs();

// The file in the working folder, or else the bundled config of that name.
std::filesystem::path find_config(const std::filesystem::path& name);

// Applies "key.path=value". A step into a list is an index, its length to append, or * for all.
// The value is JSON if it parses as such, and text otherwise.
void apply_setting(std::string_view setting, Json& document);

// Finds and reads a config, applies the settings in order, and checks it.
Config load_config(const std::filesystem::path& name, const std::vector<std::string>& settings);

}  // namespace kvbench::run

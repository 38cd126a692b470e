#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "base/json_fwd.h"

// The paths in a config that results.json or bench.json holds.
namespace kvbench::results {

// Replaces each input path that starts with "/", "./", "../" or "~/": the model's, the tasks', and
// those that a press's call has in quotes.
void change_input_paths(Json& config, const std::function<std::string(const std::string&)>& change);

// Rewrites the config for a file in `folder`, so that its paths reveal as little of this machine as
// possible. Relative input paths in `config` start at `origin`.
Json stored_config(Json config, const std::filesystem::path& folder,
                   const std::filesystem::path& origin = {});

}  // namespace kvbench::results

#include "run/config/trust.h"

#include <fcntl.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "base/errors.h"
#include "base/hash.h"
#include "base/io/files.h"
#include "base/io/paths.h"
#include "base/json.h"
#include "base/json_input.h"
#include "presses/user/script_guard.h"
#include "results/record/descriptor.h"
#include "results/record/record.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;

// The last MiB is all of a script, and of a bundle the directory with each member's checksum.
fs::path marker_of(const fs::path& file, const std::string& scope) {
  const results::Descriptor code(file, O_RDONLY);
  const int64_t size = std::min<int64_t>(code.size(), kMiB);
  const std::string end = code.read({.offset = code.size() - size, .size = size});
  return cache_folder() / "trusted" / Hasher().add(scope).add(end).hex();
}

fs::path script_marker(const presses::ScriptCode& script, const fs::path& folder) {
  const fs::path results = fs::weakly_canonical(fs::absolute(folder / results::kResultsFile));
  return marker_of(script.file, results.string() + script.imports);
}

fs::path bundle_marker(const fs::path& bundle) { return marker_of(bundle, ""); }

bool is_bundle(const std::string& model) {
  std::error_code ignored;
  return fs::is_regular_file(model, ignored);
}

// An absolute path that leads out of the folder names a file that the user had already.
bool may_have_come_with(const fs::path& folder, const fs::path& written, const fs::path& file) {
  return written.is_relative() || *fs::relative(file, folder).begin() != "..";
}

}  // namespace

void remember_code(const Config& config, const fs::path& folder) {
  // If the cache cannot be written, the user is only asked once more.
  const auto mark = [](const fs::path& marker) {
    std::error_code ignored;
    fs::create_directories(marker.parent_path(), ignored);
    const std::ofstream created(marker);
  };
  if (is_bundle(config.model.name)) mark(bundle_marker(config.model.name));
  std::set<fs::path> scripts;
  for (const PressChoice& choice : config.presses) {
    scripts.insert(choice.press.scripts.begin(), choice.press.scripts.end());
  }
  for (const fs::path& script : scripts) {
    const presses::ScriptCode code = presses::find_script(script);
    if (!code.file.empty()) mark(script_marker(code, folder));
  }
}

Config read_trusted_config(const fs::path& folder, const std::string& cell,
                           const Approval& approve) {
  const fs::path file = folder / results::kResultsFile;
  const Json results = read_json(file);
  if (!results.contains("config")) throw InputError("{}: there is no config", file.string());
  std::error_code ignored;
  const presses::ScriptGuard guard([&](const fs::path& script) {
    if (cell.find('=' + script.filename().string() + '#') == std::string::npos) return false;
    const presses::ScriptCode code = presses::find_script(script);
    if (!fs::exists(script_marker(code, folder), ignored)) approve(code.file);
    return true;
  });
  Config config = parse_config(results["config"], file);
  const std::string& model = config.model.name;
  if (is_bundle(model) &&
      may_have_come_with(folder, results["config"]["model"].get<std::string>(), model) &&
      !fs::exists(bundle_marker(model), ignored)) {
    try {
      approve(model);
    } catch (const InputError& error) {
      throw InputError("{}: model {}", file.string(), error.what());
    }
  }
  return config;
}

}  // namespace kvbench::run

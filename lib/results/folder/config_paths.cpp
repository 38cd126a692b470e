#include "results/folder/config_paths.h"

#include "base/io/output.h"
#include "base/io/paths.h"
#include "base/json.h"
#include "base/scan.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

using Change = std::function<std::string(const std::string&)>;

bool is_path(std::string_view text) {
  return text.starts_with('/') || text.starts_with("./") || text.starts_with("../") ||
         text.starts_with("~/");
}

void change_member(Json& object, const char* key, const Change& change) {
  if (!object.contains(key) || !object[key].is_string()) return;
  const auto text = object[key].get<std::string>();
  if (is_path(text)) object[key] = change(text);
}

std::string changed_call(std::string_view call, const Change& change) {
  std::string changed;
  while (!call.empty()) {
    changed += take(call, call.find_first_of("\"'"));
    const std::string quote(take(call, 1));
    const std::string quoted(take(call, call.find(quote)));
    changed += quote + (is_path(quoted) ? change(quoted) : quoted);
    changed += take(call, quote.size());
  }
  return changed;
}

// Nothing reads this path to find the results, so a folder far from the working folder is stored by
// its name alone.
std::string stored_output(const fs::path& output) {
  if (output.is_relative()) return output.string();
  const std::string path = portable_path(output, ".");
  if (path.starts_with("./")) return path.substr(2);
  return path.starts_with("..") ? path : (output / "").parent_path().filename().string();
}

}  // namespace

void change_input_paths(Json& config, const Change& change) {
  change_member(config, "model", change);
  if (config.contains("tasks") && config["tasks"].is_array()) {
    for (Json& task : config["tasks"]) {
      for (const char* key : {"path", "source"}) change_member(task, key, change);
    }
  }
  if (!config.contains("presses") || !config["presses"].is_array()) return;
  for (Json& press : config["presses"]) {
    Json& call = press.contains("name") ? press["name"] : press;
    if (call.is_string()) call = changed_call(call.get<std::string>(), change);
  }
}

Json stored_config(Json config, const fs::path& folder, const fs::path& origin) {
  change_input_paths(config, [&](const std::string& path) {
    return portable_path(resolve_path(origin, path), folder);
  });
  if (config.contains("output") && config["output"].is_string()) {
    config["output"] = stored_output(config["output"].get<std::string>());
  }
  return config;
}

}  // namespace kvbench::results

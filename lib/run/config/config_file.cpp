#include "run/config/config_file.h"

#include <algorithm>
#include <span>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/io/files.h"
#include "base/io/paths.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "base/utf8.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;

// Accepts both tasks.0.samples and tasks[0].samples, which is how messages name places.
std::vector<std::string> split_key(std::string_view key) {
  std::vector<std::string> steps(1);
  for (const char letter : key) {
    if (letter == '.' || letter == '[') {
      steps.emplace_back();
    } else if (letter != ']') {
      steps.back() += letter;
    }
  }
  if (std::ranges::count(steps, "") > 0) throw InputError("a part of the key is empty");
  if (steps.size() > kDeepestJson) throw InputError("a key has at most {} parts", kDeepestJson);
  return steps;
}

Json read_value(std::string_view text) {
  check_utf8(text, "value");
  const bool must_be_json = text.starts_with('[') || text.starts_with('{') || text.starts_with('"');
  if (must_be_json || Json::accept(text)) return parse_json(text, "value");
  return std::string(text);
}

void assign(Json& node, std::span<const std::string> steps, const Json& value) {
  if (steps.empty()) {
    node = value;
    return;
  }
  const std::string& step = steps.front();
  const std::optional<size_t> index = parse_count(step);
  // A lone value stands for a list of one, and a task's or press's name for an object.
  if ((index || step == "*") && !node.is_array()) {
    node = node.is_null() ? Json::array() : Json::array({node});
  }
  if (node.is_string()) node = Json{{"name", node}};
  if (node.is_object() || node.is_null()) {
    assign(node[step], steps.subspan(1), value);
  } else if (!node.is_array()) {
    throw InputError(R"(there is no key "{}" in {})", step, excerpt(node));
  } else if (step == "*") {
    for (Json& element : node) assign(element, steps.subspan(1), value);
  } else if (index && *index <= node.size()) {
    assign(node[*index], steps.subspan(1), value);
  } else {
    throw InputError(R"("{}" is no index of a list of {}; give 0 to {}, which appends, or *)", step,
                     node.size(), node.size());
  }
}

// A file of any name may hold JSON, so its ending is looked at only if it does not parse.
Json read_config(const fs::path& file) {
  const std::string text = read_text(file);
  try {
    return parse_json(text, file.string(), {.allow_comments = true});
  } catch (const InputError&) {
    const std::string ending = to_lower(file.extension().string());
    if (ending != ".yaml" && ending != ".yml" && ending != ".toml") throw;
    throw InputError(
        "{}: the file is {}, and a config must be JSON; write the same keys as JSON, which may "
        "have // comments",
        file.string(), ending == ".toml" ? "TOML" : "YAML");
  }
}

}  // namespace

std::vector<std::string> bundled_configs() {
  std::error_code ignored;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(project_home() / "configs", ignored)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

fs::path find_config(const fs::path& name) {
  if (std::error_code ignored; fs::exists(name, ignored)) return name;
  const std::vector<std::string> bundled = bundled_configs();
  for (const fs::path file : bundled) {
    if (name == file || name == "configs" / file) return project_home() / "configs" / file;
  }
  throw InputError("{}: no such file; {}", name.string(),
                   unknown_name("bundled config", name.filename().string(), bundled));
}

void apply_setting(std::string_view setting, Json& document) {
  const size_t equals = setting.find('=');
  const std::string_view key = setting.substr(0, equals);
  at_place(fmt::format("--set {}", key), [&] {
    if (equals == std::string_view::npos) throw InputError("expected key.path=value");
    assign(document, split_key(trim(key)), read_value(setting.substr(equals + 1)));
  });
}

Config load_config(const fs::path& name, const std::vector<std::string>& settings) {
  const fs::path file = find_config(name);
  Json document = read_config(file);
  if (document.is_object()) {
    for (const std::string& setting : settings) apply_setting(setting, document);
  }
  return parse_config(document, file);
}

}  // namespace kvbench::run

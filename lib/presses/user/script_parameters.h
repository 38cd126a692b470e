#pragma once

#include <map>
#include <variant>

#include "base/json.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {

uint64_t hash_of_file(const std::filesystem::path& file);

// The parameters that Python has read off a script's signature, as parameters of the press.
class ScriptParameters {
 public:
  // `declared` is a list of {name, kind, default, required, choices}. A default that names a file
  // starts at `folder`.
  void declare(const Json& declared, const std::filesystem::path& folder, PressParams& params);
  // Throws InputError if one has no value. Any text that is not one word must name a file, unless
  // the script `takes_any_text`.
  void validate(bool takes_any_text) const;
  // The values that differ from their defaults, and every file's path.
  [[nodiscard]] Json values() const;
  [[nodiscard]] std::vector<std::string> files() const;

 private:
  using Field = std::variant<std::optional<int64_t>, std::optional<double>, std::optional<bool>,
                             std::optional<std::string>, Json, PressFile>;
  struct Parameter {
    Field field;
    Json fallback;
    bool is_required = false;
    bool is_path = false;

    [[nodiscard]] Json value() const;
  };

  std::map<std::string, Parameter> parameters_;
};

}  // namespace kvbench::presses

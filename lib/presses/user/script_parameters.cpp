#include "presses/user/script_parameters.h"

#include "base/hash.h"
#include "base/io/files.h"
#include "model/safetensors.h"
#include "presses/user/user_scores.h"

namespace kvbench::presses {
namespace {

constexpr std::string_view kParameterHelp = "It is a parameter of the script.";

// kvpress's presses get their budget under the first name, and a port may expect the same.
bool is_named_as_budget(const std::string& name) {
  return name == "compression_ratio" || name == "token_budget";
}

// Whether a call reads it back as the same value.
bool is_spellable(const Json& value) {
  if (value.is_string()) return is_plain_word(value.get<std::string>());
  return !value.is_object() && (!value.is_array() || std::ranges::all_of(value, is_spellable));
}

template <typename T>
std::optional<T> optional_of(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

Params::Entry untyped_entry(const std::string& name, Json& field) {
  const auto set = [&field](const Json& value) {
    if (value != field && !is_spellable(value)) {
      throw InputError("must be a number, one word or a list of those, got {}", excerpt(value));
    }
    field = value;
  };
  return {.name = name,
          .help = std::string(kParameterHelp),
          .accepts = "a number, a word or a list",
          .set = set,
          .get = [&field] { return field; },
          .schema = [] { return Json::object(); }};
}

}  // namespace

uint64_t hash_of_file(const std::filesystem::path& file) {
  return Hasher().add(read_bytes(file, model::kLargestTensorFile)).value();
}

Json ScriptParameters::Parameter::value() const {
  const auto read = []<typename T>(const T& held) -> Json {
    if constexpr (std::is_same_v<T, PressFile>) {
      return held.location;
    } else if constexpr (std::is_same_v<T, Json>) {
      return held;
    } else {
      return held ? Json(*held) : Json();
    }
  };
  return std::visit(read, field);
}

void ScriptParameters::declare(const Json& declared, const std::filesystem::path& folder,
                               PressParams& params) {
  for (const Json& item : declared) {
    const auto name = item.at("name").get<std::string>();
    const auto kind = item.at("kind").get<std::string>();
    const auto choices = item.at("choices").get<Choices>();
    Parameter& parameter = parameters_[name];
    parameter.is_required = item.at("required").get<bool>() || is_named_as_budget(name);
    parameter.is_path = kind == "path";
    Json& fallback = parameter.fallback = parameter.is_required ? Json() : item.at("default");
    // JSON has no infinity, so Python spells it.
    if (kind == "float" && fallback.is_string()) fallback = std::stod(fallback.get<std::string>());

    Field& field = parameter.field;
    const Json given = params.next_argument(name);
    const Json text = given.is_null() ? fallback : given;
    const bool names_file = text.is_string() && !call_text(text).empty() && choices.empty() &&
                            (parameter.is_path || !is_plain_word(call_text(text)));
    if (names_file && (kind == "str" || parameter.is_path || kind == "any")) {
      params.add_file(name, field.emplace<PressFile>(), hash_of_file,
                      "The script reads this file.");
      if (!given.is_null()) continue;
      const std::filesystem::path beside = folder / call_text(fallback);
      std::error_code ignored;
      params.entries().back().set(exists(beside, ignored) ? Json(beside.string()) : fallback);
    } else if (kind == "int") {
      params.add(name, field.emplace<0>(optional_of<int64_t>(fallback)), Range{}, kParameterHelp);
    } else if (kind == "float") {
      params.add(name, field.emplace<1>(optional_of<double>(fallback)), Range{}, kParameterHelp);
    } else if (kind == "bool") {
      params.add(name, field.emplace<2>(optional_of<bool>(fallback)), kParameterHelp);
    } else if (kind == "any") {
      params.add(untyped_entry(name, field.emplace<Json>(fallback)));
    } else {
      params.add(name, field.emplace<3>(optional_of<std::string>(fallback)), choices,
                 kParameterHelp);
    }
  }
}

void ScriptParameters::validate(bool takes_any_text) const {
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.is_required && parameter.value().is_null()) {
      if (!is_named_as_budget(name)) {
        throw InputError("{} is a parameter of the script, and needs a value", name);
      }
      throw InputError(
          "the script has a parameter {0}, which never gets the cell's budget. Take the input "
          "ratio or budget in its place, or give it a fixed value, as in {0}=...",
          name);
    }
    if (const Json no_text = ""; parameter.value() == no_text && parameter.fallback != no_text) {
      throw InputError("{} must not be empty", name);
    }
    const auto* file = std::get_if<PressFile>(&parameter.field);
    if (file == nullptr || file->exists() || (takes_any_text && !parameter.is_path)) continue;
    throw InputError("{} must be {}the path of a file, and there is no file {:?}", name,
                     parameter.is_path ? "" : "one word or ", file->location);
  }
}

Json ScriptParameters::values() const {
  Json values = Json::object();
  for (const auto& [name, parameter] : parameters_) {
    const bool is_file = std::holds_alternative<PressFile>(parameter.field);
    if (is_file || parameter.value() != parameter.fallback) values[name] = parameter.value();
  }
  return values;
}

std::vector<std::string> ScriptParameters::files() const {
  std::vector<std::string> files;
  for (const auto& [name, parameter] : parameters_) {
    const auto* file = std::get_if<PressFile>(&parameter.field);
    if (file != nullptr && file->exists()) files.push_back(file->location);
  }
  return files;
}

}  // namespace kvbench::presses

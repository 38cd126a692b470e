#pragma once

#include <optional>
#include <string>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/json_input.h"
#include "results/record/record.h"

// Reading and writing the fields of results.json and bench.json.
namespace kvbench::results {

template <typename T>
Json field_json(const T& field) {
  return field;
}

template <typename T>
Json field_json(const std::optional<T>& field) {
  return field ? Json(*field) : Json();
}

inline Json field_json(const JsonText& field) {
  return field.text.empty() ? Json() : Json::parse(field.text);
}

inline void assign_field(const Json& value, JsonText& field) { field.text = dump_json(value); }

template <typename T>
void assign_field(const Json& value, T& field) {
  value.get_to(field);
}

template <typename T>
void assign_field(const Json& value, std::optional<T>& field) {
  field = value.get<T>();
}

// Leaves the field as it is if the object has none, or null.
template <typename T>
bool read_field(const Json& object, const char* name, T& field) {
  if (!object.contains(name) || object[name].is_null()) return false;
  try {
    assign_field(object[name], field);
  } catch (const Json::type_error&) {
    throw InputError("\"{}\" cannot be {}", name, excerpt(object[name]));
  }
  return true;
}

template <typename T>
T required_field(const Json& object, const char* name) {
  T field{};
  if (!read_field(object, name, field)) throw InputError("\"{}\" is missing", name);
  return field;
}

// Null unless `object` is an object with that key.
inline Json member(const Json& object, const char* key) {
  return object.contains(key) ? object[key] : Json();
}

// Gives `read` the JSON of results.json, shard.json or bench.json. Every InputError names the file.
auto read_versioned(const std::filesystem::path& file, const auto& read) {
  const Json json = read_json(file);
  return at_place(file.string(), [&] {
    check_format_version(required_field<int64_t>(json, "format_version"));
    return read(json);
  });
}

// Writes the fields of `head` and then those of `lists`. Each element of a list takes one line,
// which keeps the file short and its diffs readable.
inline std::string text_with_lists(const Json& head, const Json& lists) {
  std::string text = dump_json(head, 2);
  text.resize(text.rfind('\n'));
  for (const auto& [name, list] : lists.items()) {
    text += fmt::format(",\n  \"{}\": [", name);
    for (size_t at = 0; at < list.size(); ++at) {
      text += (at == 0 ? "\n    " : ",\n    ") + dump_json(list[at]);
    }
    text += "\n  ]";
  }
  return text + "\n}\n";
}

}  // namespace kvbench::results

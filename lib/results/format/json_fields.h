#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/json.h"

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

// The head's fields and then those of `lists`. A line for each element of a list keeps a file
// short, and diffs readable.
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

#include "base/table/row.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/json.h"
#include "base/params.h"
#include "base/table/literal.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

template <typename Step>
auto naming(std::string_view column, std::string_view joint, const Step& step) {
  try {
    return step();
  } catch (const InputError& error) {
    throw InputError("{}{}{}", column, joint, error.what());
  }
}

}  // namespace

std::string column_key(std::string_view name) {
  std::string key = to_lower(trim(name));
  std::ranges::replace_if(key, [](char byte) { return byte == ' ' || byte == '-'; }, '_');
  return key;
}

Row::Row(const Json& cells, bool is_typed) : cells_(&cells), is_typed_(is_typed) {
  if (!cells.is_object()) throw InputError("a row must be an object, got {}", excerpt(cells));
  if (cells.size() > kMostColumns) throw InputError("more than {} columns", kMostColumns);
  for (const auto& [name, value] : cells.get_ref<const Json::object_t&>()) {
    names_.push_back(column_key(name));
  }
  was_read_.resize(names_.size());
}

const Json* Row::cell(std::string_view column) const {
  const std::string wanted = column_key(column);
  const Json* found = nullptr;
  for (size_t next = 0; const Json& value : *cells_) {
    const size_t index = next++;
    if (names_[index] != wanted) continue;
    was_read_[index] = true;
    if (found != nullptr && value.is_null()) continue;
    if (found != nullptr && !found->is_null()) {
      throw InputError("the column {} appears twice", column);
    }
    found = &value;
  }
  return found;
}

const Json* Row::find(std::string_view column) const {
  const Json* value = cell(column);
  if (value == nullptr || value->is_null()) return nullptr;
  return !is_typed_ && value->get_ref<const std::string&>().empty() ? nullptr : value;
}

std::string_view Row::first_of(std::initializer_list<std::string_view> columns) const {
  const auto* found = std::ranges::find_if(columns, [&](auto name) { return has_column(name); });
  return found == columns.end() ? *columns.begin() : *found;
}

const Json& Row::required(std::string_view column) const {
  if (const Json* value = find(column)) return *value;
  if (has_column(column)) throw InputError("the row has no {}", column);
  throw InputError("{}", describe_lack(column));
}

std::vector<std::string> Row::unread() const {
  std::vector<std::string> keys;
  for (size_t next = 0; const Json& value : *cells_) {
    const size_t index = next++;
    const bool is_empty = value.is_string() && value.get_ref<const std::string&>().empty();
    if (!was_read_[index] && !value.is_null() && !is_empty) keys.push_back(names_[index]);
  }
  return keys;
}

std::string Row::describe_lack(std::string_view column) const {
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> others;
  for (const std::string& name : names_) {
    if (others.size() < kMostNamed) others.push_back(excerpt(name));
  }
  return fmt::format("there is no column {} among [{}]", column, fmt::join(others, ", "));
}

std::string Row::text(std::string_view column) const {
  if (!is_typed_ && has_column(column)) return cell(column)->get<std::string>();
  const Json& value = required(column);
  return naming(column, " ", [&] { return cell_text(value); });
}

double Row::number(std::string_view column) const {
  const Json found = value(column);
  if (!found.is_number()) throw InputError("{} must be a number, got {}", column, excerpt(found));
  return found.get<double>();
}

Json Row::list(std::string_view column) const {
  const Json& cell = required(column);
  Json value = is_typed_ ? cell : naming(column, ": ", [&] {
    return parse_list_cell(cell.get_ref<const std::string&>());
  });
  return value.is_array() ? std::move(value) : Json::array({std::move(value)});
}

std::vector<std::string> Row::texts(std::string_view column) const {
  std::vector<std::string> texts;
  for (const Json& item : list(column)) {
    texts.push_back(item.is_structured() ? dump_json(item)
                                         : naming(column, " ", [&] { return cell_text(item); }));
  }
  return texts;
}

Json Row::value(std::string_view column) const {
  const Json& cell = required(column);
  if (!cell.is_string()) return cell;
  const auto& text = cell.get_ref<const std::string&>();
  const std::string word = to_lower(trim(text).substr(0, sizeof "false"));
  if (word == "true" || word == "false") return word == "true";
  try {
    return parse_literal(text);
  } catch (const InputError& error) {
    // A plain text is returned as it is, since the caller knows which type to ask for.
    if (!trim(text).starts_with('[') && !trim(text).starts_with('{')) return cell;
    throw InputError("{}: {}", column, error.what());
  }
}

std::string cell_text(const Json& value) {
  if (value.is_structured() || value.is_null()) {
    throw InputError("must be a text or a number, got {}", excerpt(value));
  }
  if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p53) {
    throw InputError("has too many digits for a number; put it in quotes");
  }
  return call_text(value);
}

}  // namespace kvbench

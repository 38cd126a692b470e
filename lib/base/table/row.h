#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace kvbench {

constexpr size_t kMostColumns = 1000;

// The form in which column names are compared: " Max new-tokens" becomes max_new_tokens.
std::string column_key(std::string_view name);

// A view of one row of a table. Columns match by column_key, and null counts as absent. Faults are
// InputErrors with a cause but no place.
class Row {
 public:
  // The cells of a CSV file are not typed: each is a text, even if it spells a number or a list.
  Row(const Json& cells, bool is_typed);

  // Returns null if the cell is absent. An empty cell of a CSV file counts as absent.
  [[nodiscard]] const Json* find(std::string_view column) const;
  [[nodiscard]] bool has(std::string_view column) const { return find(column) != nullptr; }
  // Whether the row has the column, even if its cell is null or empty.
  [[nodiscard]] bool has_column(std::string_view column) const { return cell(column) != nullptr; }
  // The first of these columns that the row has, or else the first of them.
  [[nodiscard]] std::string_view first_of(std::initializer_list<std::string_view> columns) const;

  // Reads a text or a number as a text. The column must exist, but its cell may be empty.
  [[nodiscard]] std::string text(std::string_view column) const;
  [[nodiscard]] double number(std::string_view column) const;
  // Reads a list. A single value becomes a list of one.
  [[nodiscard]] Json list(std::string_view column) const;
  // Reads a list of texts. An item that is a list or an object is given as JSON.
  [[nodiscard]] std::vector<std::string> texts(std::string_view column) const;
  // Reads any value. A text that spells a number, boolean, list or dict is parsed.
  [[nodiscard]] Json value(std::string_view column) const;

  // The keys of the columns that hold a value and that nothing has asked for so far.
  [[nodiscard]] std::vector<std::string> unread() const;
  // A message that says that the column is missing, and lists the columns that the row has.
  [[nodiscard]] std::string describe_lack(std::string_view column) const;
  [[nodiscard]] bool is_typed() const { return is_typed_; }

 private:
  [[nodiscard]] const Json* cell(std::string_view column) const;
  [[nodiscard]] const Json& required(std::string_view column) const;

  const Json* cells_;
  std::vector<std::string> names_;  // by column_key
  mutable std::vector<bool> was_read_;
  bool is_typed_;
};

// Reads a text or a number as a text, since spreadsheets turn texts such as "42" into numbers. The
// message of an InputError is meant to follow the column's name.
std::string cell_text(const Json& value);

}  // namespace kvbench

#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace kvbench {

// A view of one row of a table. Columns match by column_key, and null counts as absent. Faults are
// InputErrors with a cause but no place.
class Row {
 public:
  // The cells of a CSV file have no type: they are all texts, in which lists are printed.
  Row(const Json& cells, bool is_typed);

  // Null if it is absent. An empty cell of a CSV file is absent too.
  [[nodiscard]] const Json* find(std::string_view column) const;
  [[nodiscard]] bool has(std::string_view column) const { return find(column) != nullptr; }
  // Whether the row has the column, be it null or empty.
  [[nodiscard]] bool has_column(std::string_view column) const { return cell(column) != nullptr; }
  // The first of these columns that the row has, or else the first of them.
  [[nodiscard]] std::string_view first_of(std::initializer_list<std::string_view> columns) const;

  // A text or a number. It must be there, but may be an empty cell.
  [[nodiscard]] std::string text(std::string_view column) const;
  [[nodiscard]] double number(std::string_view column) const;
  // A list, or a lone value as a list of one.
  [[nodiscard]] Json list(std::string_view column) const;
  // The same as texts, of which one that is a list or an object is given as JSON.
  [[nodiscard]] std::vector<std::string> texts(std::string_view column) const;
  // A number, boolean, list or object, also if it is a text as Python or a spreadsheet prints one.
  [[nodiscard]] Json value(std::string_view column) const;

  // The keys of the columns that hold a value and that nothing has asked for so far.
  [[nodiscard]] std::vector<std::string> unread() const;
  // Says that the column is not there, and which are.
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

// Spreadsheets and data frames turn a text that looks like a number into one. The message of a
// fault continues a column's name.
std::string cell_text(const Json& value);

}  // namespace kvbench

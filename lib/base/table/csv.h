#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Rows of separated fields, quoted as in RFC 4180.
namespace kvbench {

constexpr size_t kMostColumns = 1000;

// The form in which names of columns are compared: " Max new-tokens" is max_new_tokens.
std::string column_key(std::string_view name);

struct CsvDialect {
  char separator = ',';
  bool padded = false;  // blanks follow each separator, and are no part of the field
};

struct CsvHeader {
  CsvDialect dialect;
  size_t offset = 0;  // of its line
};

// The header is the line near the top that has most of the `columns`, by their keys, with commas,
// semicolons or tabs between them. Lines above it are titles.
CsvHeader find_csv_header(std::string_view text, const std::vector<std::string>& columns);

// Removes one row and its line end from the text. Throws InputError, with a cause but no place,
// also for more than kMostColumns fields or kLongestLine bytes.
std::vector<std::string> take_csv_row(std::string_view& text, CsvDialect dialect);

}  // namespace kvbench

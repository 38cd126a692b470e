#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/table/row.h"

namespace kvbench {

constexpr std::array<std::string_view, 5> kTableEndings{".jsonl", ".parquet", ".json", ".csv",
                                                        ".tsv"};
// The largest CSV file or JSON list, since those are held in memory. Other formats have no limit.
constexpr size_t kLargestTable = size_t{1} << 30U;

struct TableFileOptions {
  // The column keys that the caller reads. They tell a CSV file's header from title lines.
  std::vector<std::string> columns;
  bool allow_stray_bytes = false;  // In a CSV file, invalid UTF-8 then reads as U+FFFD.
};

// Where a row lies, so that it can be read again.
struct RowPlace {
  int64_t offset = 0;
  int64_t line = 0;
  uint64_t hash = 0;
};

// A file of rows, which may be compressed with gzip. Its ending says whether it is CSV, TSV or
// Parquet. Any other file holds JSON: one object a line, a list of objects, or such a list inside
// an object, as in {"data": [...]}. apps/export/table.py splits CSV files and lists into rows.
class TableFile {
 public:
  using Visitor = std::function<bool(const Row&, const RowPlace&)>;

  TableFile(std::filesystem::path path, const TableFileOptions& options);

  // Visits the rows that are not blank, in order, until the visitor returns false. If a visitor
  // throws InputError, the row's place is put before its message.
  void scan(const Visitor& visit) const;
  void revisit(const RowPlace& place, const std::function<void(const Row&)>& visit) const;

 private:
  // "file:line", or "file: row N" for Parquet.
  [[nodiscard]] std::string describe(const RowPlace& place) const;
  [[nodiscard]] std::string_view index_line(size_t offset) const;
  [[nodiscard]] Json cells_of_line(std::string_view line, const RowPlace& place) const;
  [[nodiscard]] Json cells_of_entry(Json entry) const;
  // NOLINTNEXTLINE(modernize-use-nodiscard): revisit has no use for the visitor's result.
  bool visit_row(const Json& cells, const RowPlace& place, const Visitor& visit) const;

  std::filesystem::path path_;
  std::filesystem::path source_;  // the path, or the converted copy of a Parquet or gzip file
  bool is_parquet_ = false;
  bool is_csv_ = false;
  std::string index_;                      // the output of table.py, which is empty for JSON lines
  std::string list_;                       // the text of a JSON list
  std::vector<std::string> column_names_;  // of a CSV file
};

// Removes a final .gz, so that the stem and the ending name the table and its format.
std::filesystem::path without_gz(const std::filesystem::path& file);
// Whether the ending before any .gz is one of kTableEndings, ignoring case.
bool has_table_ending(const std::filesystem::path& file);

// The longest of the names that occurs in the file's name, or else in its folder's. It may be
// empty.
std::string name_within(const std::filesystem::path& file, const std::vector<std::string>& names);

}  // namespace kvbench

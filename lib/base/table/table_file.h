#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/table/csv.h"
#include "base/table/row.h"

namespace kvbench {

constexpr std::array<std::string_view, 5> kTableEndings{".jsonl", ".parquet", ".json", ".csv",
                                                        ".tsv"};
// Of a JSON list or a CSV file, which are held in memory. JSON lines and Parquet have no limit.
constexpr size_t kLargestTable = size_t{1} << 30U;

struct TableFileOptions {
  std::vector<std::string> columns;  // by column_key; they reveal the header of a CSV file
  bool allow_stray_bytes = false;    // in a CSV file, as a model's output may hold
};

// Where a row lies, so that it can be read again.
struct RowPlace {
  int64_t offset = 0;
  int64_t size = 0;
  int64_t line = 0;
  uint64_t hash = 0;
};

// A file of rows. By its ending, less .gz, it is CSV, TSV or Parquet; any other holds JSON: one
// object a line, a list of them, or such a list in an object, as in {"data": [...]}. An InputError
// of a visitor, like any fault, gains the row's place.
class TableFile {
 public:
  TableFile(std::filesystem::path path, const TableFileOptions& options);

  // Visits the rows in order, until the visitor returns false. Blank rows are left out.
  void scan(const std::function<bool(const Row&, const RowPlace&)>& visit) const;
  void revisit(const RowPlace& place, const std::function<void(const Row&)>& visit) const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // "file:line", or "file: row N" for Parquet.
  [[nodiscard]] std::string describe(const RowPlace& place) const;

 private:
  enum class Format : uint8_t { kLines, kList, kCsv };
  using TextVisitor = std::function<bool(std::string_view, const RowPlace&)>;

  void read_csv(const TableFileOptions& options);
  void read_json_list(const TableFileOptions& options);
  void scan_lines(const TextVisitor& visit) const;
  void scan_list(const TextVisitor& visit) const;
  void scan_csv(const TextVisitor& visit) const;
  [[nodiscard]] Json parse_row(std::string_view text, const RowPlace& place) const;
  [[nodiscard]] Json parse_csv_row(std::string_view text) const;
  template <typename Step>
  auto at_place(const RowPlace& place, const Step& step) const;

  std::filesystem::path path_;
  std::filesystem::path source_;  // the path, or what was made of a Parquet or gzip file
  bool is_parquet_ = false;
  Format format_ = Format::kLines;
  std::string text_;  // unless the format is kLines
  size_t list_offset_ = 0;
  CsvHeader header_;
  std::vector<std::string> column_names_;
};

// The path without a final .gz, whose stem and ending then name the table and its format.
std::filesystem::path without_gz(const std::filesystem::path& file);
// Whether that ending is one of kTableEndings, in any case.
bool has_table_ending(const std::filesystem::path& file);

// The longest of the names that a file's name holds, or else its folder's. Empty if neither does.
std::string name_within(const std::filesystem::path& file, const std::vector<std::string>& names);

}  // namespace kvbench

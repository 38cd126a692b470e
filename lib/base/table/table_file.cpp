#include "base/table/table_file.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/errors.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/io/file_kind.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/io/python.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/scan.h"
#include "base/table/datasets.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

// A pipe can be read only once, so it gives nothing here.
std::string first_bytes(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? start_of_file(path, 4096) : "";
}

// Whether the file starts with a list, or with an object that holds a list of objects.
bool may_be_json_list(const fs::path& path) {
  using namespace std::string_view_literals;
  std::string start = first_bytes(path);
  // This also removes a byte-order mark, and the zero bytes of UTF-16.
  std::erase_if(start, [](char c) { return contains(" \t\r\n\0\xef\xbb\xbf\xfe\xff"sv, {&c, 1}); });
  return start.starts_with('[') || (start.starts_with('{') && contains(start, "\":[{") &&
                                    fs::file_size(path) <= kLargestTable);
}

// Keeps invalid bytes and carriage returns, unless an early zero byte shows that it is UTF-16.
std::string read_leniently(const fs::path& path) {
  std::string bytes = read_bytes(path, kLargestTable);
  if (bytes.substr(0, 4).find('\0') != std::string::npos) return read_text(path, kLargestTable);
  return std::move(bytes.erase(0, bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

// The word must have no letter or digit next to it, so "firstrecords" does not hold "trec".
bool holds_word(std::string_view text, std::string_view word) {
  const auto is_edge = [&](size_t at) {
    return at >= text.size() || std::isalnum(static_cast<unsigned char>(text[at])) == 0;
  };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (is_edge(at - 1) && is_edge(at + word.size())) return true;
  }
  return false;
}

}  // namespace

TableFile::TableFile(fs::path path, const TableFileOptions& options)
    : path_(std::move(path)), source_(path_) {
  check_is_no_pointer(first_bytes(path_), path_);
  if (without_gz(path_) != path_) source_ = unpacked(path_);
  const std::string ending = to_lower(without_gz(path_).extension().string());
  is_parquet_ = ending == ".parquet";
  if (is_parquet_) {
    source_ = parquet_as_lines(source_);
    return;
  }
  check_is_text(first_bytes(source_), path_);
  is_csv_ = ending == ".csv" || ending == ".tsv";
  if (!is_csv_ && !may_be_json_list(source_)) return;

  std::string text = is_csv_ && options.allow_stray_bytes ? read_leniently(source_)
                                                          : read_text(source_, kLargestTable);
  std::vector<std::string> arguments{is_csv_ ? "csv" : "json", path_.string()};
  arguments.insert(arguments.end(), options.columns.begin(), options.columns.end());
  ProgramResult result = run_python("apps/export/table.py", arguments, text);
  check_script(result, path_.string() + ": the table's reader");
  index_ = std::move(result.output);
  if (index_.empty()) return;
  const Json head = Json::parse(index_line(0));
  if (is_csv_) {
    head.get_to(column_names_);
  } else {
    list_ = std::move(text);
    if (head.get<bool>()) parse_json(list_, path_.string());
  }
}

std::string_view TableFile::index_line(size_t offset) const {
  return std::string_view(index_).substr(offset, index_.find('\n', offset) + 1 - offset);
}

std::string TableFile::describe(const RowPlace& place) const {
  return fmt::format("{}:{}{}", path_.string(), is_parquet_ ? " row " : "", place.line);
}

Json TableFile::cells_of_line(std::string_view line, const RowPlace& place) const {
  if (trim(line).starts_with('[') || trim(line) == "{") {
    throw InputError("{}: each line must be one whole JSON object, unless the file is one list",
                     describe(place));
  }
  return parse_json(line, path_.string(), {.first_line = place.line});
}

Json TableFile::cells_of_entry(Json entry) const {
  if (is_csv_) {
    Json::object_t cells;
    for (size_t i = 0; i < column_names_.size(); ++i) {
      cells.emplace_back(column_names_[i], std::move(entry[1][i]));
    }
    return cells;
  }
  try {
    const auto row = std::string_view(list_).substr(entry[1].get<size_t>(), entry[2].get<size_t>());
    return parse_json(row, path_.string());
  } catch (const InputError&) {
    // A row may start anywhere in the file, so only the whole text gives the fault's place.
    parse_json(list_, path_.string());
    throw;
  }
}

bool TableFile::visit_row(const Json& cells, const RowPlace& place, const Visitor& visit) const {
  check_interrupt();
  try {
    return visit(Row(cells, /*is_typed=*/!is_csv_), place);
  } catch (const InputError& error) {
    throw InputError("{}: {}", describe(place), error.what());
  }
}

void TableFile::scan(const Visitor& visit) const {
  if (index_.empty()) {
    LineReader reader(source_);
    for (std::string line; reader.next(line);) {
      const RowPlace place{reader.line_offset(), reader.line_number(), Hasher().add(line).value()};
      if (!trim(line).empty() && !visit_row(cells_of_line(line, place), place, visit)) return;
    }
    return;
  }
  for (size_t at = index_line(0).size(); at < index_.size(); at += index_line(at).size()) {
    Json entry = Json::parse(index_line(at));
    const RowPlace place{.offset = static_cast<int64_t>(at), .line = entry[0].get<int64_t>()};
    if (!visit_row(cells_of_entry(std::move(entry)), place, visit)) return;
  }
}

void TableFile::revisit(const RowPlace& place, const std::function<void(const Row&)>& visit) const {
  Json cells;
  if (index_.empty()) {
    LineReader reader(source_);
    reader.seek(place.offset, place.line);
    std::string line;
    if (!reader.next(line) || Hasher().add(line).value() != place.hash) {
      throw InputError("{}: the file has changed since it was checked", describe(place));
    }
    cells = cells_of_line(line, place);
  } else {
    cells = cells_of_entry(Json::parse(index_line(place.offset)));
  }
  visit_row(cells, place, [&](const Row& row, const RowPlace& /*place*/) {
    visit(row);
    return true;
  });
}

fs::path without_gz(const fs::path& file) {
  return to_lower(file.extension().string()) == ".gz" ? fs::path(file).replace_extension() : file;
}

bool has_table_ending(const fs::path& file) {
  return std::ranges::count(kTableEndings, to_lower(without_gz(file).extension().string())) > 0;
}

std::string name_within(const fs::path& file, const std::vector<std::string>& names) {
  std::string longest;
  for (const fs::path& part : {file.stem(), file.parent_path().filename()}) {
    for (const std::string& name : names) {
      if (name.size() > longest.size() && holds_word(part.native(), name)) longest = name;
    }
    if (!longest.empty()) break;
  }
  return longest;
}

}  // namespace kvbench

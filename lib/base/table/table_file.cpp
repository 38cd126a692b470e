#include "base/table/table_file.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/io/file_kind.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/scan.h"
#include "base/table/datasets.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;

bool is_blank(const std::string& text) { return trim(text).empty(); }

// A pipe cannot be asked, and gives nothing.
std::string first_bytes(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return "";
  std::string start(4096, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start;
}

// In UTF-8 or UTF-16, with or without a byte-order mark.
std::string_view from_first_character(std::string_view text) {
  using namespace std::string_view_literals;
  skip_any(text, " \t\r\n\0\xef\xbb\xbf\xfe\xff"sv);
  return text;
}

// read_text refuses stray bytes. It is needed for UTF-16, which shows in an early zero byte.
std::string read_leniently(const fs::path& path) {
  std::string bytes = read_bytes(path, kLargestTable);
  if (bytes.substr(0, 4).find('\0') != std::string::npos) return read_text(path, kLargestTable);
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return std::move(bytes.erase(0, bytes.starts_with(kMark) ? kMark.size() : 0));
}

// The length of the element of a JSON list that the text starts with, if the JSON is valid.
size_t element_size(std::string_view text) {
  int64_t depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') is_quoted = !is_quoted;
    if (is_quoted) {
      if (byte == '\\') ++at;
    } else if (byte == '[' || byte == '{') {
      ++depth;
    } else if (byte == ']' || byte == '}' || byte == ',') {
      if (depth == 0) return at;
      if (byte != ',') --depth;
    }
  }
  return text.size();
}

struct WrappedList {
  size_t offset = 0;
  bool is_whole_text = false;  // nothing follows the object that holds it
};

// The only list of objects in the object that the text starts with, unless that object has one of
// the columns and so is a row itself.
std::optional<WrappedList> find_wrapped_list(std::string_view text,
                                             const std::vector<std::string>& columns) {
  std::string_view rest = from_first_character(text);
  if (!skip(rest, "{")) return std::nullopt;
  std::optional<WrappedList> list;
  do {
    std::string_view member = take(rest, element_size(rest));
    skip_any(member, " \t\r\n\"");
    const std::string key = column_key(take(member, member.find('"')));
    if (std::ranges::count(columns, key) > 0) return std::nullopt;
    take(member, 1);
    skip_any(member, " \t\r\n:");
    const auto offset = static_cast<size_t>(member.data() - text.data());
    if (!skip(member, "[")) continue;
    skip_any(member, kBlanks);
    if (!member.starts_with('{')) continue;
    if (list) return std::nullopt;
    list = WrappedList{offset};
  } while (skip(rest, ","));
  if (list) list->is_whole_text = trim(rest) == "}";
  return list;
}

// Most writers of TSV never quote. If a quote seems to join lines that each have all the columns,
// it is part of a text, and the row is the first of those lines.
std::string_view first_tsv_row(std::string_view joined, size_t columns) {
  std::string_view first;
  for (std::string_view rest = joined; !rest.empty();) {
    const std::string_view line = take(rest, std::min(rest.find('\n'), rest.size()) + 1);
    if (first.empty()) first = line;
    if (trim(line).empty()) continue;
    if (std::cmp_not_equal(std::ranges::count(line, '\t') + 1, columns)) return joined;
  }
  return first;
}

// With no letter or digit next to it, so that "firstrecords" does not hold "trec".
bool holds_word(std::string_view text, std::string_view word) {
  const auto is_edge = [&](size_t at) {
    return at >= text.size() || std::isalnum(static_cast<unsigned char>(text[at])) == 0;
  };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (is_edge(at - 1) && is_edge(at + word.size())) return true;
  }
  return false;
}

// Gives the places of the consecutive pieces of a text.
class Places {
 public:
  explicit Places(std::string_view text) : text_(text) {}

  RowPlace of(std::string_view piece) {
    const int64_t offset = piece.data() - text_.data();
    last_.line += std::ranges::count(text_.substr(last_.offset, offset - last_.offset), '\n');
    return last_ = {.offset = offset, .size = std::ssize(piece), .line = last_.line};
  }

 private:
  std::string_view text_;
  RowPlace last_{.line = 1};
};

}  // namespace

template <typename Step>
auto TableFile::at_place(const RowPlace& place, const Step& step) const {
  try {
    return step();
  } catch (const InputError& error) {
    throw InputError("{}: {}", describe(place), error.what());
  }
}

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
  if (ending == ".csv" || ending == ".tsv") {
    read_csv(options);
  } else {
    read_json_list(options);
  }
}

// Only JSON lines can be read in part, so the file's start decides whether the rest is looked at.
void TableFile::read_json_list(const TableFileOptions& options) {
  const std::string start = first_bytes(source_);
  if (from_first_character(start).starts_with('[')) {
    format_ = Format::kList;
    text_ = read_text(source_, kLargestTable);
    list_offset_ = text_.find('[');
    return;
  }
  if (!find_wrapped_list(start, options.columns) || fs::file_size(source_) > kLargestTable) return;
  std::string text = read_text(source_, kLargestTable);
  const std::optional<WrappedList> list = find_wrapped_list(text, options.columns);
  if (!list || !list->is_whole_text) return;
  format_ = Format::kList;
  text_ = std::move(text);
  list_offset_ = list->offset;
}

void TableFile::read_csv(const TableFileOptions& options) {
  format_ = Format::kCsv;
  text_ = options.allow_stray_bytes ? read_leniently(source_) : read_text(source_, kLargestTable);
  header_ = find_csv_header(text_, options.columns);
  std::string_view rest = std::string_view(text_).substr(header_.offset);
  column_names_ =
      at_place(Places(text_).of(rest), [&] { return take_csv_row(rest, header_.dialect); });
}

std::string TableFile::describe(const RowPlace& place) const {
  return fmt::format("{}:{}{}", path_.string(), is_parquet_ ? " row " : "", place.line);
}

void TableFile::scan_lines(const TextVisitor& visit) const {
  LineReader reader(source_);
  for (std::string line; reader.next(line);) {
    const RowPlace place{.offset = reader.line_offset(),
                         .line = reader.line_number(),
                         .hash = Hasher().add(line).value()};
    if (!is_blank(line) && !visit(line, place)) return;
  }
}

void TableFile::scan_list(const TextVisitor& visit) const {
  Places places(text_);
  std::string_view rest = text_;
  take(rest, list_offset_ + 1);
  for (skip_any(rest, kBlanks); !rest.starts_with(']'); skip_any(rest, kBlanks)) {
    const std::string_view element = take(rest, element_size(rest.substr(0, kLongestLine + 1)));
    const RowPlace place = places.of(element);
    if (element.size() > kLongestLine) {
      throw InputError("{}: the row is longer than the limit of {} MiB", describe(place),
                       kLongestLine / kMiB);
    }
    if (!visit(element, place)) return;
    if (!skip(rest, ",")) break;
  }
  // Whatever is wrong with the list, the parser of the whole text names it.
  if (trim(rest) != "]") parse_json(text_, path_.string());
}

void TableFile::scan_csv(const TextVisitor& visit) const {
  Places places(text_);
  for (std::string_view rest = std::string_view(text_).substr(header_.offset); !rest.empty();) {
    const std::string_view start = rest;
    const std::vector<std::string> fields =
        at_place(places.of(start), [&] { return take_csv_row(rest, header_.dialect); });
    // Files that were joined repeat their header.
    if (fields == column_names_ || std::ranges::all_of(fields, is_blank)) continue;
    std::string_view row = start.substr(0, start.size() - rest.size());
    if (header_.dialect.separator == '\t') row = first_tsv_row(row, column_names_.size());
    rest = start.substr(row.size());
    if (!visit(row, places.of(row))) return;
  }
}

Json TableFile::parse_csv_row(std::string_view text) const {
  std::vector<std::string> fields = take_csv_row(text, header_.dialect);
  // A spreadsheet pads its lines with empty fields.
  const auto needed =
      std::ranges::find_if_not(column_names_.rbegin(), column_names_.rend(), is_blank);
  const size_t width = column_names_.rend() - needed;
  while (fields.size() > column_names_.size() && is_blank(fields.back())) fields.pop_back();
  if (fields.size() < width || fields.size() > column_names_.size()) {
    throw InputError("{} fields, but the header has {}", fields.size(), width);
  }
  Json::object_t cells;
  for (size_t i = 0; i < width; ++i) cells.emplace_back(column_names_[i], std::move(fields[i]));
  return cells;
}

Json TableFile::parse_row(std::string_view text, const RowPlace& place) const {
  if (format_ == Format::kCsv) return at_place(place, [&] { return parse_csv_row(text); });
  if (format_ == Format::kLines && (trim(text).starts_with('[') || trim(text) == "{")) {
    throw InputError("{}: each line must be one whole JSON object, unless the file is one list",
                     describe(place));
  }
  try {
    return parse_json(text, path_.string(), {.first_line = place.line});
  } catch (const InputError&) {
    // An element may start anywhere in its line, so only the whole text gives the right column.
    if (format_ == Format::kList) parse_json(text_, path_.string());
    throw;
  }
}

void TableFile::scan(const std::function<bool(const Row&, const RowPlace&)>& visit) const {
  const auto visit_text = [&](std::string_view text, const RowPlace& place) {
    check_interrupt();
    const Json cells = parse_row(text, place);
    return at_place(place, [&] { return visit(Row(cells, format_ != Format::kCsv), place); });
  };
  if (format_ == Format::kLines) scan_lines(visit_text);
  if (format_ == Format::kList) scan_list(visit_text);
  if (format_ == Format::kCsv) scan_csv(visit_text);
}

void TableFile::revisit(const RowPlace& place, const std::function<void(const Row&)>& visit) const {
  std::string text;
  if (format_ == Format::kLines) {
    LineReader reader(source_);
    reader.seek(place.offset, place.line);
    if (!reader.next(text) || Hasher().add(text).value() != place.hash) {
      throw InputError("{}: the file has changed since it was checked", describe(place));
    }
  } else {
    text = text_.substr(place.offset, place.size);
  }
  const Json cells = parse_row(text, place);
  at_place(place, [&] { visit(Row(cells, format_ != Format::kCsv)); });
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

#include "base/table/csv.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/scan.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

constexpr int kMostTitleLines = 50;
constexpr size_t kLongestHeader = 64 << 10U;

// Nothing if the quotes are not closed.
std::optional<std::string> take_quoted(std::string_view& text) {
  std::string field;
  take(text, 1);
  while (true) {
    field += take(text, text.find('"'));
    if (!skip(text, "\"")) return std::nullopt;
    if (!skip(text, "\"")) return field;
    field += '"';
  }
}

std::string take_field(std::string_view& text, CsvDialect dialect) {
  const auto is_end = [&](char byte) {
    return byte == dialect.separator || byte == '\n' || byte == '\r';
  };
  if (dialect.padded) skip_any(text, " ");
  if (text.starts_with('"')) {
    std::string_view rest = text;
    std::optional<std::string> field = take_quoted(rest);
    skip_any(rest, " ");
    if (field && (rest.empty() || is_end(rest.front()))) {
      text = rest;
      return std::move(*field);
    }
    // Most writers of TSV never quote, so there a field may simply start with a quotation.
    if (dialect.separator != '\t') {
      if (field) throw InputError(R"(text follows a closing quote; write "" for a quote inside)");
      throw InputError("a quoted field does not end within {} MiB, or at all", kLongestLine / kMiB);
    }
  }
  return std::string(take(text, std::ranges::find_if(text, is_end) - text.begin()));
}

std::vector<std::string> take_fields(std::string_view& text, CsvDialect dialect) {
  std::vector<std::string> fields;
  do {
    if (fields.size() == kMostColumns) throw InputError("more than {} fields", kMostColumns);
    fields.push_back(take_field(text, dialect));
  } while (skip(text, {&dialect.separator, 1}));
  skip(text, "\r");
  skip(text, "\n");
  return fields;
}

// Quotes are left aside, since a title need not be valid CSV.
int64_t count_known(std::string_view line, char separator, const std::vector<std::string>& names) {
  std::set<std::string> known;
  while (!line.empty()) {
    std::string name(take(line, line.find(separator)));
    take(line, 1);
    std::erase(name, '"');
    name = column_key(name);
    if (std::ranges::count(names, name) > 0) known.insert(name);
  }
  return std::ssize(known);
}

bool is_padded(std::string_view line, char separator) {
  for (size_t at = 0; (at = line.find(separator, at)) != std::string_view::npos;) {
    if (!line.substr(++at).starts_with(' ')) return false;
  }
  return true;
}

}  // namespace

std::string column_key(std::string_view name) {
  std::string key = to_lower(trim(name));
  std::ranges::replace_if(key, [](char byte) { return byte == ' ' || byte == '-'; }, '_');
  return key;
}

CsvHeader find_csv_header(std::string_view text, const std::vector<std::string>& columns) {
  CsvHeader best;
  int64_t most_known = -1;
  std::string_view rest = text;
  for (int number = 0; number <= kMostTitleLines; ++number) {
    skip_any(rest, "\r\n");
    const size_t offset = text.size() - rest.size();
    const std::string_view line = take(rest, rest.substr(0, kLongestHeader).find_first_of("\r\n"));
    // Of separators that reveal equally many columns, the most frequent comes first.
    std::string separators = ",;\t";
    const std::string_view start = line.substr(0, kLongestHeader);
    std::ranges::stable_sort(separators, {},
                             [&](char one) { return -std::ranges::count(start, one); });
    for (const char separator : separators) {
      const int64_t known = count_known(start, separator, columns);
      if (known <= most_known) continue;
      most_known = known;
      const bool padded = separator != '\t' && is_padded(start, separator);
      best = {.dialect = {.separator = separator, .padded = padded}, .offset = offset};
    }
  }
  return best;
}

std::vector<std::string> take_csv_row(std::string_view& text, CsvDialect dialect) {
  const std::string_view window = text.substr(0, kLongestLine + 1);
  std::string_view rest = window;
  std::vector<std::string> fields = take_fields(rest, dialect);
  if (rest.empty() && window.size() > kLongestLine) {
    throw InputError("the row is longer than the limit of {} MiB", kLongestLine / kMiB);
  }
  take(text, window.size() - rest.size());
  return fields;
}

}  // namespace kvbench

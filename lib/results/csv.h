#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kvbench {

struct CsvRow {
  int64_t line = 0;  // where it starts
  std::vector<std::string> fields;
};

// The rows of a file, its header first. Fields may be quoted as in RFC 4180, and are separated by
// the first comma, semicolon or tab of the header. Throws InputError, naming the line, unless all
// rows are as long as the header. Bytes that are not UTF-8 become U+FFFD.
std::vector<CsvRow> read_csv(const std::filesystem::path& path);

// A list as NumPy or Python prints it: ['a' "b's"] or ['a', 7]. Other text is a list of itself.
// Throws InputError, with a cause but no place.
std::vector<std::string> parse_printed_list(std::string_view text);

}  // namespace kvbench

#include "base/io/file_kind.h"

#include <array>

#include "base/errors.h"
#include "base/utf8.h"

namespace kvbench {
namespace {

using namespace std::string_view_literals;

struct FileKind {
  std::string_view start;
  std::string_view description;
};

constexpr std::string_view kCompressed = "compressed, not text; unpack it first";
constexpr std::string_view kWorkbook = "a spreadsheet's workbook; save its sheet as CSV in UTF-8";
constexpr std::string_view kArrow = "an Arrow table; save it as Parquet or JSON lines";
constexpr std::string_view kPickle = "a Python pickle; save its rows as Parquet or JSON lines";
constexpr std::string_view kZip = "PK\x03\x04";

constexpr std::array<FileKind, 13> kKinds{{
    {"\x1f\x8b", kCompressed},
    {kZip, kCompressed},
    {"BZh91AY&SY", kCompressed},
    {"\x28\xb5\x2f\xfd", kCompressed},
    {"\xfd\x37zXZ", kCompressed},
    {"\xd0\xcf\x11\xe0", kWorkbook},
    {"ARROW1\0"sv, kArrow},
    {"\xff\xff\xff\xff", kArrow},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"PAR1\x15", "Parquet, which is read only as a table whose name ends in .parquet"},
    {"SQLite format 3\0"sv, "an SQLite database; export its table as CSV"},
    {"%PDF-", "a PDF document; extract its text first"},
}};

}  // namespace

void check_is_no_pointer(std::string_view start, const std::filesystem::path& path) {
  if (!start.starts_with("version https://git-lfs.")) return;
  throw InputError(
      "{}: the file is a Git LFS pointer, not the data; fetch that with `git lfs pull`",
      path.string());
}

void check_is_text(std::string_view start, const std::filesystem::path& path) {
  check_is_no_pointer(start, path);
  const std::string ending = to_lower(path.extension().string());
  const bool is_workbook =
      start.starts_with(kZip) && (ending.starts_with(".xls") || ending == ".ods");
  for (const FileKind& kind : kKinds) {
    if (!start.starts_with(kind.start)) continue;
    throw InputError("{}: the file is {}", path.string(),
                     is_workbook ? kWorkbook : kind.description);
  }
}

}  // namespace kvbench

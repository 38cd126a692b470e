#include "results/record/record_reader.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <memory>
#include <system_error>
#include <vector>
#include "base/error_place.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/scan.h"
#include "results/record/record_parser.h"

namespace kvbench::results {

// LineReader would refuse a line that was torn within a character, so this reads bytes.
std::optional<TornLine> read_records(const std::filesystem::path& file,
                                     const std::function<void(const Record&, LinePlace)>& visit) {
  const std::string start = start_of_file(file, 3);
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    throw InputError("{}: the file is UTF-16; save it as UTF-8", file.string());
  }
  int64_t offset = start == "\xEF\xBB\xBF" ? 3 : 0;
  std::vector<char> block(kMiB);
  std::ifstream stream;
  stream.rdbuf()->pubsetbuf(block.data(), std::ssize(block));
  stream.open(file, std::ios::binary);
  stream.seekg(offset);
  const auto buffer = std::make_unique_for_overwrite<std::array<char, kLongestLine>>();
  RecordParser parser;
  std::optional<TornLine> torn;
  std::string torn_cause;
  int64_t number = 1;
  for (; stream.getline(buffer->data(), kLongestLine); offset += stream.gcount(), ++number) {
    check_interrupt();
    const LinePlace place{.offset = offset, .size = stream.gcount() - (stream.eof() ? 0 : 1)};
    const std::string_view text(buffer->data(), place.size);
    if (text.find_first_not_of(kBlanks) == std::string_view::npos) continue;
    if (torn) throw InputError("{}:{}: {}", file.string(), torn->number, torn_cause);
    const Record* record = nullptr;
    try {
      record = &parser.parse(text);
    } catch (const NotJson& fault) {
      torn = {.number = number, .place = place};
      torn_cause = fault.what();
      continue;
    } catch (const InputError& fault) {
      throw InputError("{}:{}: {}", file.string(), number, fault.what());
    }
    visit(*record, place);
  }
  if (stream.eof()) return torn;
  if (stream.bad() || stream.gcount() == 0) {
    throw InputError("{}: cannot read: {}", file.string(), std::generic_category().message(errno));
  }
  throw InputError("{}:{}: the line is longer than {} MiB", file.string(), number,
                   kLongestLine / kMiB);
}

Record read_record_at(const Descriptor& file, LinePlace place) {
  thread_local RecordParser parser;
  return at_place(fmt::format("{}: changed while it was being read", file.path().string()),
                  [&] { return parser.parse(file.read(place)); });
}

}  // namespace kvbench::results

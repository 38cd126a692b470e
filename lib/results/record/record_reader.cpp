#include "results/record/record_reader.h"

#include <fcntl.h>

#include <algorithm>

#include "base/interrupt.h"
#include "base/io/files.h"
#include "results/record/record_parser.h"

namespace kvbench::results {
namespace {

// The lines of a file as bytes. Unlike LineReader it accepts any, since a write may be torn within
// a character, and it stops at the size that the file had at first, since a run may be appending.
class RawLines {
 public:
  explicit RawLines(const std::filesystem::path& path) : file_(path, O_RDONLY), end_(file_.size()) {
    const std::string start = file_.read({.offset = 0, .size = 3});
    if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
      throw InputError("{}: the file is UTF-16; save it as UTF-8", path.string());
    }
    if (start == "\xEF\xBB\xBF") offset_ = 3;
  }

  // The text lasts until the next call.
  bool next(std::string_view& text, LinePlace& place) {
    size_t length = rest_.find('\n');
    while (length == std::string_view::npos && read_more()) length = rest_.find('\n');
    if (rest_.empty()) return false;
    text = rest_.substr(0, length);
    place = {.offset = offset_, .size = static_cast<int64_t>(text.size())};
    const size_t used = std::min(text.size() + 1, rest_.size());
    rest_.remove_prefix(used);
    offset_ += static_cast<int64_t>(used);
    ++number_;
    return true;
  }

  [[nodiscard]] int64_t number() const { return number_; }

 private:
  bool read_more() {
    check_interrupt();
    const size_t had = rest_.size();
    if (had >= kLongestLine) {
      throw InputError("{}:{}: the line is longer than {} MiB", file_.path().string(), number_ + 1,
                       kLongestLine / kMiB);
    }
    const auto wanted = static_cast<int64_t>(std::clamp(2 * had, kMiB, kLongestLine));
    block_ = file_.read({.offset = offset_, .size = std::min(wanted, end_ - offset_)});
    rest_ = block_;
    return rest_.size() > had;
  }

  Descriptor file_;
  int64_t end_;
  int64_t offset_ = 0;  // of rest_
  int64_t number_ = 0;
  std::string block_;
  std::string_view rest_;
};

bool is_blank(std::string_view text) {
  return text.find_first_not_of(" \t\r") == std::string_view::npos;
}

}  // namespace

std::optional<TornLine> read_records(const std::filesystem::path& file,
                                     const std::function<void(const Record&, LinePlace)>& visit) {
  RawLines lines(file);
  RecordParser parser;
  std::optional<TornLine> torn;
  std::string torn_cause;
  std::string_view text;
  for (LinePlace place; lines.next(text, place);) {
    if (is_blank(text)) continue;
    if (torn) throw InputError("{}:{}: {}", file.string(), torn->number, torn_cause);
    const Record* record = nullptr;
    try {
      record = &parser.parse(text);
    } catch (const NotJson& fault) {
      torn = {.number = lines.number(), .place = place};
      torn_cause = fault.what();
      continue;
    } catch (const InputError& fault) {
      throw InputError("{}:{}: {}", file.string(), lines.number(), fault.what());
    }
    visit(*record, place);
  }
  return torn;
}

Record read_record_at(const Descriptor& file, LinePlace line) {
  try {
    return RecordParser().parse(file.read(line));
  } catch (const InputError& fault) {
    throw InputError("{}: changed while it was being read: {}", file.path().string(), fault.what());
  }
}

}  // namespace kvbench::results

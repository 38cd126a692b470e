#include "results/folder/record_index.h"

#include <fcntl.h>

#include <utility>

#include "base/hash.h"
#include "results/folder/own_files.h"
#include "results/format/escape.h"

namespace kvbench::results {

// Texts are hashed as they will read once they have been written.
uint64_t line_key(const CellInfo& cell, std::string_view sample_id, int64_t repeat) {
  return Hasher().add(valid_utf8(cell_key(cell))).add(valid_utf8(sample_id)).add(repeat).value();
}

StoredLines::StoredLines(std::filesystem::path folder) : folder_(std::move(folder)) {
  check_results_folder(folder_);
  if (std::error_code absent; std::filesystem::exists(folder_ / kRecordFile, absent)) {
    open(O_RDONLY);
  }
}

std::optional<TornLine> StoredLines::open(int flags) {
  file_ = Descriptor(folder_ / kRecordFile, flags);
  return read_records(file_.path(),
                      [&](const Record& record, LinePlace place) { note(record, place); });
}

void StoredLines::note(const Record& record, LinePlace place) {
  lines_[line_key(record.cell, record.sample_id, record.repeat)] = place;
}

bool StoredLines::is_last(const Record& record, LinePlace place) const {
  const auto line = lines_.find(line_key(record.cell, record.sample_id, record.repeat));
  return line != lines_.end() && line->second.offset == place.offset;
}

std::optional<Record> StoredLines::find(const CellInfo& cell, std::string_view sample_id,
                                        int64_t repeat) const {
  const auto line = lines_.find(line_key(cell, sample_id, repeat));
  if (line == lines_.end()) return std::nullopt;
  return read_record_at(file_, line->second);
}

}  // namespace kvbench::results

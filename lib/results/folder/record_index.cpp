#include "results/folder/record_index.h"

#include <fcntl.h>

#include <utility>

#include "base/hash.h"
#include "results/folder/own_files.h"
#include "results/format/escape.h"

namespace kvbench::results {

// Texts are hashed as they will read once they have been written.
uint64_t answer_key(const CellInfo& cell, std::string_view sample_id, int64_t repeat,
                    int64_t turn) {
  return Hasher()
      .add(valid_utf8(cell_key(cell)))
      .add(valid_utf8(sample_id))
      .add(repeat)
      .add(turn)
      .value();
}

uint64_t answer_key(const Record& record) {
  return answer_key(record.cell, record.sample_id, record.repeat, record.turn);
}

RecordIndex::RecordIndex(std::filesystem::path folder) : folder_(std::move(folder)) {
  check_results_folder(folder_);
  if (std::error_code absent; std::filesystem::exists(folder_ / kPredictionsFile, absent)) {
    open(O_RDONLY);
  }
}

std::optional<TornLine> RecordIndex::open(int flags) {
  file_ = Descriptor(folder_ / kPredictionsFile, flags);
  return read_records(file_.path(),
                      [&](const Record& record, LinePlace place) { note(record, place); });
}

void RecordIndex::note(const Record& record, LinePlace place) {
  places_[answer_key(record)] = place;
}

bool RecordIndex::is_last(const Record& record, LinePlace place) const {
  const auto found = places_.find(answer_key(record));
  return found != places_.end() && found->second.offset == place.offset;
}

std::optional<Record> RecordIndex::find(const CellInfo& cell, std::string_view sample_id,
                                        int64_t repeat, int64_t turn) const {
  const auto found = places_.find(answer_key(cell, sample_id, repeat, turn));
  if (found == places_.end()) return std::nullopt;
  return read_record_at(file_, found->second);
}

}  // namespace kvbench::results

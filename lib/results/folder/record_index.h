#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "results/record/descriptor.h"
#include "results/record/record.h"
#include "results/record/record_reader.h"

namespace kvbench::results {

// Identifies an answer. A record supersedes the earlier ones with the same key.
uint64_t answer_key(const CellInfo& cell, std::string_view sample_id, int64_t repeat,
                    int64_t turn = 0);
uint64_t answer_key(const Record& record);

// Finds the records in a results folder's predictions file.
class RecordIndex {
 public:
  // Makes an empty index.
  RecordIndex() = default;
  // Takes no lock and changes nothing. The folder need not exist. Throws InputError if the
  // predictions file is damaged, and as check_results_folder does.
  explicit RecordIndex(std::filesystem::path folder);

  // Finds the last record of this cell (see cell_key), sample, repeat and turn, even if it is an
  // error.
  [[nodiscard]] std::optional<Record> find(const CellInfo& cell, std::string_view sample_id,
                                           int64_t repeat, int64_t turn = 0) const;
  // Finds the last record of the same answer.
  [[nodiscard]] std::optional<Record> find(const Record& record) const {
    return find(record.cell, record.sample_id, record.repeat, record.turn);
  }

  // Whether the record at that place is the one that find gives.
  [[nodiscard]] bool is_last(const Record& record, LinePlace place) const;

  [[nodiscard]] int64_t answer_count() const { return std::ssize(places_); }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 protected:
  // Opens the predictions file with the flags of open(2), and indexes every whole record.
  std::optional<TornLine> open(int flags);
  void note(const Record& record, LinePlace place);

  std::filesystem::path folder_;
  Descriptor file_;

 private:
  std::unordered_map<uint64_t, LinePlace> places_;  // by answer_key
};

}  // namespace kvbench::results

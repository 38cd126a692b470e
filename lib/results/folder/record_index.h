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

// The same for all lines of one answer.
uint64_t line_key(const CellInfo& cell, std::string_view sample_id, int64_t repeat);

// Finds the lines of a results folder's record.
class StoredLines {
 public:
  // Has none.
  StoredLines() = default;
  // Takes no lock and changes nothing. There may be no such folder. Throws InputError if the record
  // is damaged, and as check_results_folder does.
  explicit StoredLines(std::filesystem::path folder);

  // The last line for this cell (see cell_key), sample and repeat, error or not.
  [[nodiscard]] std::optional<Record> find(const CellInfo& cell, std::string_view sample_id,
                                           int64_t repeat) const;

  // Whether the line at that place is the one that find gives.
  [[nodiscard]] bool is_last(const Record& record, LinePlace place) const;

  [[nodiscard]] int64_t answer_count() const { return std::ssize(lines_); }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 protected:
  // Opens the folder's record with the flags of open(2), and notes every whole line.
  std::optional<TornLine> open(int flags);
  void note(const Record& record, LinePlace place);

  std::filesystem::path folder_;
  Descriptor file_;

 private:
  std::unordered_map<uint64_t, LinePlace> lines_;  // by line_key
};

}  // namespace kvbench::results

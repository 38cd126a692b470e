#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/files.h"
#include "results/descriptor.h"
#include "results/record.h"

namespace kvbench {

// A results folder that is open for writing. Not thread-safe.
class Store {
 public:
  // Creates the folder and locks it. Throws InputError if another run holds it or its record is
  // damaged. `fresh` first moves the old results into a new subfolder, previous-N.
  Store(std::filesystem::path folder, bool fresh);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  // The last line for this cell (see cell_key), sample and repeat, error or not.
  [[nodiscard]] std::optional<Record> find(const CellInfo& cell, std::string_view sample_id,
                                           int64_t repeat) const;

  // Once this returns, the line survives the death of the process. Throws RunError if it cannot
  // be written, and leaves the file as it was.
  void append(const Record& record);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  // What opening did that the user should hear of: a torn line set aside, old files moved.
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }

 private:
  void move_old_results_aside();
  void index_and_repair();
  void set_aside(LinePlace torn);
  void append_bytes(std::string_view bytes);

  std::filesystem::path folder_;
  FileLock lock_;
  Descriptor file_;
  std::unordered_map<uint64_t, LinePlace> lines_;  // by a hash of cell, sample and repeat
  std::vector<std::string> notices_;
  std::chrono::steady_clock::time_point last_sync_;
};

}  // namespace kvbench

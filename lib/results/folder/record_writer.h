#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/io/files.h"
#include "results/folder/record_index.h"

namespace kvbench::results {

// Appends records to a results folder. It is not thread-safe.
class RecordWriter : public RecordIndex {
 public:
  // Creates the folder and locks it. Throws InputError if another run holds it, if its predictions
  // file is damaged, and as check_results_folder does. `fresh` first moves the old results into a
  // new subfolder, previous-N.
  RecordWriter(std::filesystem::path folder, bool fresh);
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  ~RecordWriter();

  // Once this returns, the record survives the death of the process. Throws RunError if it cannot
  // be written, and leaves the file as it was.
  void append(const Record& record);

  // Messages for the user about a torn line that was set aside, or old files that were moved.
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }

 private:
  void move_aside(const std::vector<std::string_view>& names, std::string_view what);
  void index_and_repair();
  void set_aside(LinePlace torn);
  void append_bytes(std::string_view bytes);

  FileLock lock_;
  std::vector<std::string> notices_;
  std::chrono::steady_clock::time_point last_sync_;
};

}  // namespace kvbench::results

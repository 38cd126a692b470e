#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "results/record/descriptor.h"
#include "results/record/record.h"

namespace kvbench::results {

struct TornLine {
  int64_t number = 0;
  LinePlace place;
};

// Visits every line of a record in order, also those that a later one supersedes. A last line that
// is not JSON is skipped and returned. Any other fault is an InputError that names the line.
std::optional<TornLine> read_records(const std::filesystem::path& file,
                                     const std::function<void(const Record&, LinePlace)>& visit);

// A line that read_records has visited.
Record read_record_at(const Descriptor& file, LinePlace line);

}  // namespace kvbench::results

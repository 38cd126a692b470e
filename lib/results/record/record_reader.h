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

// Visits every record of a predictions file in order, also those that a later one supersedes. A
// last line that is not JSON is skipped and returned. Any other fault is an InputError that names
// the line.
std::optional<TornLine> read_records(const std::filesystem::path& file,
                                     const std::function<void(const Record&, LinePlace)>& visit);

// Reads a record again that read_records has visited.
Record read_record_at(const Descriptor& file, LinePlace place);

}  // namespace kvbench::results

#pragma once

#include <memory>
#include <string_view>

#include "base/errors.h"
#include "results/record/record.h"

namespace kvbench::results {

// The line is not JSON, which happens when its writer was killed.
class NotJson : public InputError {
 public:
  using InputError::InputError;
};

// Keeps its buffers from line to line.
class RecordParser {
 public:
  RecordParser();
  RecordParser(const RecordParser&) = delete;
  RecordParser& operator=(const RecordParser&) = delete;
  ~RecordParser();

  // The record lasts until the next call. Bytes that are not UTF-8 become U+FFFD, and unknown
  // fields are ignored. Throws NotJson or another InputError, with a cause but no place.
  const Record& parse(std::string_view line);

 private:
  struct Buffers;
  std::unique_ptr<Buffers> buffers_;
};

}  // namespace kvbench::results

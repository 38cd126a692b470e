#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tasks/file_samples.h"

namespace kvbench::tasks::ruler {

// Rows that kvpress or RULER made, in place of generated ones.
struct Published {
  std::string source;  // a result of resolve_source
  std::vector<std::string> subtasks;
  std::vector<int64_t> context_lengths;
  std::optional<int64_t> samples;  // the limit for each subtask and length
};

FileSamples published_samples(const Published& wanted, const AnswerOptions& answer);

}  // namespace kvbench::tasks::ruler

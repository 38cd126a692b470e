#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tasks/sample.h"

// For tasks whose samples come in series, such as one for each context length. A series is any
// type with a `count`.
namespace kvbench::tasks {

template <typename Series>
int64_t count_samples(const std::vector<Series>& all) {
  int64_t total = 0;
  for (const Series& series : all) total += series.count;
  return total;
}

// The series that holds a sample, and the sample's number in it.
template <typename Series>
std::pair<const Series&, int64_t> locate_sample(const std::vector<Series>& all, int64_t index) {
  for (const Series& series : all) {
    if (index < series.count) return {series, index};
    index -= series.count;
  }
  throw std::out_of_range("no such sample");
}

// The key of a sample that shares its context with no other.
inline SampleKey numbered_key(const std::string& subtask, int64_t context_length, int64_t number,
                              std::optional<int64_t> depth = {}) {
  std::string id = subtask;
  if (context_length > 0) id += fmt::format("-{}", context_length);
  if (depth) id += fmt::format("-depth{}", *depth);
  id += fmt::format("-{}", number);
  return {.id = id, .context_id = id, .subtask = subtask, .context_length = context_length};
}

}  // namespace kvbench::tasks

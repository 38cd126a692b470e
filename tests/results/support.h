#pragma once

#include <doctest/doctest.h>

#include <string>
#include <string_view>
#include <vector>

#include "results/record/study.h"
#include "support/scratch.h"

namespace kvbench::results {

using Records = std::vector<Record>;
using Texts = std::vector<std::string>;

// A healthy line: the press evicted what it was asked to, of a full cache of 1 MiB.
inline Record make_record(const std::string& press, double ratio, int64_t sample, double score,
                          const std::string& subtask = "niah") {
  const std::string cell = fmt::format("{}@{}", press, ratio);
  const std::string id = fmt::format("{}/{}", subtask, sample);
  const auto bytes = static_cast<int64_t>((1 - ratio) * kMiB);
  return {.cell = {.model = "tiny",
                   .task = "ruler",
                   .subtask = subtask,
                   .context_length = 1024,
                   .protocol = "question_hidden",
                   .cell_id = cell,
                   .press = press,
                   .label = press,
                   .compression_ratio = ratio,
                   .metric = "string_match"},
          .context_id = id,
          .sample_id = id,
          .prompt_hash = "prompt of " + id,
          .prediction = score == 100 ? "42" : "no idea",
          .answers = {"42"},
          .score = score,
          .context_tokens = 1024,
          .new_tokens = 1,
          .finish_reason = "eos",
          .measured_ratio = ratio,
          .kept_hash = cell + id,
          .cache_bytes = bytes,
          .final_cache_bytes = bytes,
          .full_cache_bytes = kMiB};
}

// A line for each mark: '1' is right and '0' wrong.
inline Records cell(const std::string& press, double ratio, std::string_view marks,
                    const std::string& subtask = "niah") {
  Records records;
  for (const char mark : marks) {
    records.push_back(
        make_record(press, ratio, std::ssize(records), mark == '1' ? 100 : 0, subtask));
  }
  return records;
}

// Marks of which the first are right.
inline std::string right(size_t count, size_t all) {
  return std::string(count, '1') + std::string(all - count, '0');
}

inline Records changed(Records records, void (*change)(Record&)) {
  for (Record& record : records) change(record);
  return records;
}

inline Study study_of(const std::vector<Records>& cells, const std::string& name = "study") {
  StudyBuilder builder({});
  for (const Records& records : cells) {
    for (const Record& record : records) builder.add(record);
  }
  return {.name = name, .cells = std::move(builder).finish()};
}

inline std::string joined(const Texts& texts) {
  std::string text;
  for (const std::string& one : texts) text += (text.empty() ? "" : "\n") + one;
  return text;
}

inline doctest::Approx near(double value) { return doctest::Approx(value).epsilon(1e-8); }

}  // namespace kvbench::results

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "results/study.h"

// The predictions of other tools. They come without scores, and this module has no scorer.
namespace kvbench {

// Gives the score of a record that has a task, subtask, variant, prediction and answers. Throws
// InputError for a task that it does not know.
using Scorer = std::function<double(const Record&)>;

// Whether this is a run folder of kvpress, or the predictions.csv in one.
bool is_kvpress_run(const std::filesystem::path& path);

// One press at one ratio, scored again.
Study read_kvpress_run(const std::filesystem::path& path, const Scorer& scorer);

// A run folder or CSV file of kvpress, or JSON lines with `pred` and `outputs` as RULER writes
// them. Rows that name no subtask get `subtask`, or else the stem of the file's name.
std::vector<Record> read_peer_predictions(const std::filesystem::path& path,
                                          const std::string& subtask);

}  // namespace kvbench

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "results/import/peer_predictions.h"
#include "results/record/study.h"

// The run folders of kvpress and of KVCache-Factory.
namespace kvbench::results {

// What this module needs of the tasks, since other tools' predictions come without scores.
struct PeerScorer {
  std::function<PeerFormat(const std::string& task)> format;
  // Sets the metric and the scores of a record that has a task, subtask, variant and answers.
  std::function<void(Record&)> score;
};

// Reads and scores a run folder of kvpress, its predictions.csv, a folder above such runs, or a
// results folder of KVCache-Factory. Gives nothing if the path is anything else.
std::vector<Study> read_peer_runs(const std::filesystem::path& path, const PeerScorer& scorer);

// The predictions of kvpress's runs on this task that lie below the folder, each run as a cell.
Predictions read_kvpress_runs_below(const std::filesystem::path& parent, const std::string& task,
                                    const PeerFormat& format);

}  // namespace kvbench::results

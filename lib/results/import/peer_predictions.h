#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "results/record/record.h"

namespace kvbench::results {

constexpr std::string_view kKvpressPredictions = "predictions.csv";

struct PeerFormat {
  std::string subtask;                // for rows that name none
  std::vector<std::string> subtasks;  // all of the task's, to look for in a file's name
  bool single_answer = false;         // a field such as [0, 1] is one answer
  bool prefers_e = false;             // takes hotpotqa_e.jsonl over hotpotqa.jsonl
  std::string prediction_column{};    // by default the first that a known tool writes
  std::string answer_column{};
};

struct Predictions {
  std::vector<Record> records;
  std::vector<std::string> warnings;  // of the files, rows and columns that were left out
};

// Reads a file of kvpress, RULER, LongBench, LongBench v2, InfiniteBench, LooGLE, KVCache-Factory
// or R-KV, a run folder of kvpress, or a folder as in peer_files.h. The records have no scores, and
// a variant only if their tool implies one.
Predictions read_peer_predictions(const std::filesystem::path& path, const PeerFormat& format);

}  // namespace kvbench::results

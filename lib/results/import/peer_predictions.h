#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "results/record/record.h"

namespace kvbench::results {

constexpr std::string_view kKvpressPredictions = "predictions.csv";

struct PeerFormat {
  std::string subtask;                // of the rows of a file that name none
  std::vector<std::string> subtasks;  // else the one in the file's name, or else that name
  bool single_answer = false;         // so a cell such as [0, 1] is no list
  bool prefers_e = false;             // hotpotqa_e.jsonl of LongBench-E to hotpotqa.jsonl
  std::string prediction_column{};    // by default the first that a known tool writes
  std::string answer_column{};
};

struct Predictions {
  std::vector<Record> records;
  std::vector<std::string> warnings;  // of the files, rows and columns that were left out
};

// A table of kvpress, RULER, LongBench, LongBench v2, InfiniteBench, LooGLE, KVCache-Factory or
// R-KV, a run folder of kvpress, or a folder as in peer_files.h. The records have no scores, and a
// variant only if their tool implies one.
Predictions read_peer_predictions(const std::filesystem::path& path, const PeerFormat& format);

}  // namespace kvbench::results

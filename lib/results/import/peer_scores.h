#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "results/record/record.h"

namespace kvbench::results {

// One cell's scores as benchmarks publish them, with two decimals.
struct PeerScores {
  struct Subtask {
    std::string metric;
    double score = 0;
    int64_t samples = 0;
    std::map<std::string, double> further;  // by NAME, of the metrics score_NAME
  };
  CellInfo cell;  // it has no id if it is another tool's only one
  std::map<std::string, Subtask> subtasks;
  double mean = 0;  // of the subtasks
};

// One for each cell, protocol and context length of the records, the uncompressed ones first.
std::vector<PeerScores> sum_scores(std::span<const Record> records);

std::string scores_text(std::span<const PeerScores> cells);
std::string scores_json(std::span<const PeerScores> cells);

}  // namespace kvbench::results

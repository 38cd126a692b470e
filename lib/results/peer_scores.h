#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "results/peers.h"

namespace kvbench {

// Each figure is rounded to two decimals, as the benchmarks publish theirs.
struct PeerScores {
  struct Subtask {
    double score = 0;
    int64_t samples = 0;
  };
  std::map<std::string, Subtask> subtasks;
  double mean = 0;  // of the subtasks
};

// Of what read_peer_predictions reads, and only of `subtask` unless that is empty.
PeerScores score_peer(const std::filesystem::path& path, const std::string& subtask,
                      const Scorer& scorer);

std::string scores_text(const PeerScores& scores);
std::string scores_json(const PeerScores& scores);

}  // namespace kvbench

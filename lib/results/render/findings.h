#pragma once

#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"

// The questions that a study is run to answer.
namespace kvbench::results {

// How far one press can go. Each is the harshest budget that, like all milder ones, loses no more
// than was allowed; null if even the mildest does.
struct Tolerance {
  const Entry* press = nullptr;
  const Entry* on_average = nullptr;       // by the mean of the paired difference
  const Entry* with_confidence = nullptr;  // by the bad end of its interval
  const Entry* left_out = nullptr;         // one that does not stand for its budget, if any
};

std::vector<Tolerance> tolerances(const std::vector<Entry>& entries, double max_loss);
std::vector<Grid> tolerance_grids(const std::vector<Entry>& entries, double max_loss);

// Which presses beat random and streaming_llm at the same budget and a like size. Empty if neither
// ran.
std::vector<Grid> control_grids(const Study& study);

// What each press gains from seeing the question. Empty unless both protocols ran.
std::vector<Grid> question_grids(const std::vector<Entry>& entries);

}  // namespace kvbench::results

#pragma once

#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"

// Tables that answer the usual questions about a study.
namespace kvbench::results {

// How far one press can compress. A budget qualifies if it and all milder ones lose no more than is
// allowed. The pointers are to the harshest such budget, or null if there is none.
struct Tolerance {
  const Aggregate* press = nullptr;
  const Aggregate* on_average = nullptr;       // by the mean of the paired difference
  const Aggregate* with_confidence = nullptr;  // by the bad end of its interval
  const Aggregate* left_out = nullptr;  // one that is over budget, a reader, or like the baseline
};

std::vector<Tolerance> tolerances(const std::vector<Aggregate>& aggregates, double max_loss);
std::vector<Grid> tolerance_grids(const std::vector<Aggregate>& aggregates, double max_loss);

// Which presses beat random and streaming_llm at the same budget and a like size. Empty if neither
// ran.
std::vector<Grid> control_grids(const Study& study);

// What each press gains from seeing the question. Empty unless both protocols ran.
std::vector<Grid> question_grids(const std::vector<Aggregate>& aggregates);

}  // namespace kvbench::results

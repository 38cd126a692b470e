#pragma once

#include <string>
#include <vector>

#include "results/analysis/recommendation.h"
#include "results/format/grid.h"

namespace kvbench::results {

// A table of the best cell and those tied with it. The verdict is its last note.
Sheet recommendation_sheet(const Recommendation& recommendation);

// Both texts end in a newline.
std::string recommendations_text(const std::vector<Recommendation>& recommendations);
std::string recommendation_json(const Recommendation& recommendation, const Study& study);

}  // namespace kvbench::results

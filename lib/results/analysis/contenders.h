#pragma once

#include <vector>

#include "results/analysis/recommendation.h"

// Prepares the cells of one recommendation for a fair comparison.
namespace kvbench::results {

// Joins each cell's sample sets and measures its size. A cell that failed or is far behind the
// others goes into `outcome.left_out`.
std::vector<Contender> gather_contenders(const std::vector<const CellResults*>& cells,
                                         Recommendation& outcome);

// Scores them on the samples that all have answered. A cell that stopped at a precision takes no
// samples from the others. Returns false if there are none.
bool score_on_common_samples(Scale scale, std::vector<Contender>& contenders);

}  // namespace kvbench::results

#pragma once

#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"
#include "results/render/layout.h"

namespace kvbench::results {

// Lists each panel's cells from the smallest to the largest with all their costs, and marks the
// frontier.
Sheet bytes_sheet(const std::vector<Aggregate>& aggregates, const RankingOptions& ranking,
                  const Layout& layout);

}  // namespace kvbench::results

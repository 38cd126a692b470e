#pragma once

#include <string>
#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"
#include "results/render/layout.h"
#include "results/render/size_cells.h"

// Lays the aggregates of a leaderboard out in rows and columns.
namespace kvbench::results {

inline constexpr std::string_view kAverage = "average";

// Tables show each figure's number of samples if a cell has stopped at a precision.
inline constexpr const char* kCountNote =
    "With n=: the number of samples. A cell stops taking them once it reaches the config's "
    "precision.";

// A grid for each combination of the dimensions that the layout does not name.
Sheet pivot(const Study& study, const std::vector<Aggregate>& aggregates,
            const RankingOptions& ranking, const Layout& layout);

// Names what the aggregates measure, such as "string_match_all" or "kl".
std::string measure_name(const std::vector<const Aggregate*>& aggregates,
                         const std::string& measure);
// "string_match_all on 3 tasks, 8 samples each, 24 contexts in all"
std::string describe_measure(const Aggregates& aggregates, const RankingOptions& ranking);

}  // namespace kvbench::results

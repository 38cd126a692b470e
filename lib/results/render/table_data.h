#pragma once

#include <string>
#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/render/table.h"

// A table for programs, with one flat row for each aggregate and with unrounded numbers.
namespace kvbench::results {

std::string aggregates_csv(const Study& study, const std::vector<Aggregate>& aggregates,
                           const TableOptions& options);
std::string aggregates_json(const Study& study, const std::vector<Aggregate>& aggregates,
                            const TableOptions& options);

}  // namespace kvbench::results

#pragma once

#include <string>
#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/render/table.h"

// A table for programs: one flat row for each entry, with its numbers in full.
namespace kvbench::results {

std::string entries_csv(const Study& study, const std::vector<Entry>& entries,
                        const TableOptions& options);
std::string entries_json(const Study& study, const std::vector<Entry>& entries,
                         const TableOptions& options);

}  // namespace kvbench::results

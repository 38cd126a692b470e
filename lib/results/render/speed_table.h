#pragma once

#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/folder/speed.h"
#include "results/format/grid.h"
#include "results/render/table.h"

// The figures of `kvbench bench`, as tables.
namespace kvbench::results {

// Gives null unless one measurement applies to all the aggregate's sample sets.
const Speed* speed_of(const Aggregate& aggregate);

Sheet speed_sheet(const std::vector<Speed>& speeds);

// Shows the speeds beside each cell's score or other metric. It is empty if none was measured.
Sheet speed_sheet(const Study& study, const TableOptions& options);

}  // namespace kvbench::results

#pragma once

#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/folder/speed.h"
#include "results/format/grid.h"
#include "results/render/table.h"

// The figures of `kvbench bench`, as tables.
namespace kvbench::results {

// Null unless the entry's cells have one and the same.
const Speed* speed_of(const Entry& entry);

Sheet speed_sheet(const std::vector<Speed>& speeds);

// The same beside each cell's score or other metric. Empty if no cell has been measured.
Sheet speed_sheet(const Study& study, const TableOptions& options);

}  // namespace kvbench::results

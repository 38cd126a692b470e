#pragma once

#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::results {

// Lists the reasons to doubt these results, including the warnings and errors of their records.
std::vector<std::string> warnings_about(const std::vector<CellResults>& cells);

}  // namespace kvbench::results

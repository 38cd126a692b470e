#pragma once

#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::results {

// Reasons to doubt these results, a sentence each. The warnings and errors of lines are among them.
std::vector<std::string> alarms_of(const std::vector<CellResults>& cells);

}  // namespace kvbench::results

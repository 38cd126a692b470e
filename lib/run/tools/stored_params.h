#pragma once

#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::run {

// Results of kvbench 0.1 and of other tools have no `params`, so this works them out from each
// press's call. It never runs a script. Returns the presses whose parameters stay unknown.
std::vector<std::string> add_missing_params(results::Study& study);

}  // namespace kvbench::run

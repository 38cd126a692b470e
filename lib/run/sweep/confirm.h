#pragma once

#include <vector>

#include "results/record/study.h"

namespace kvbench::run {

// A new revision of a scorer leaves most scores as they were. Where the studies differ in a task's
// revision, this scores the older answers again, and gives the present revision to each cell whose
// scores all stay. No file and no score is changed.
void confirm_scores(std::vector<results::Study>& studies);

}  // namespace kvbench::run

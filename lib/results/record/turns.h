#pragma once

#include <cstdint>
#include <vector>

#include "results/record/study.h"

// A cell holds all turns of its dialogues. These functions take some of them apart.
namespace kvbench::results {

bool has_dialogues(const Study& study);

// Makes a cell of each turn of each cell.
Study split_by_turn(const Study& study);

// Drops the records of other turns, and the tasks that have none of these. Throws InputError for a
// turn that no record has.
void keep_turns(std::vector<int64_t> turns, Study& study);

}  // namespace kvbench::results

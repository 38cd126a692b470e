#pragma once

#include "results/record/description.h"
#include "results/record/study.h"

namespace kvbench::results {

// The description of one of a cell's scored lines. The settings of its study fill in what the line
// does not say. Throws InputError if the record has changed.
Description description_of(const CellResults& cell, const Observation& line,
                           const Description& settings);

// Each part in which two cells differ, on any sample that both have answered.
// Without such a sample, only the parts that belong to no sample are compared. Cells of different
// models get different tokens from one text, so `by_text` compares their texts.
Mismatches mismatches(const CellResults& one, const Description& settings_of_one,
                      const CellResults& other, const Description& settings_of_other,
                      bool by_text = false);

}  // namespace kvbench::results

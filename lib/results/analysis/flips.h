#pragma once

#include <vector>

#include "results/analysis/dimensions.h"

namespace kvbench::results {

// A sample that has all its points uncompressed, and fewer under a press.
struct Flip {
  Record baseline;
  Record pressed;
};

// Those of one press and budget over all subtasks.
struct Flips {
  Place place;
  int64_t right = 0;  // lines that were right uncompressed
  int64_t flipped = 0;
  std::vector<Flip> examples;
};

// Only cells that flipped any. Examples are read from the record, a subtask at a time.
std::vector<Flips> find_flips(const Study& study, size_t most_cells, size_t examples_each);

}  // namespace kvbench::results

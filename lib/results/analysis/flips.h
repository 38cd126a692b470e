#pragma once

#include <vector>

#include "results/analysis/dimensions.h"

namespace kvbench::results {

// A sample that has all its points uncompressed, and fewer under a press.
struct Flip {
  Record baseline;
  Record pressed;
};

// The flips of one cell over all subtasks.
struct Flips {
  Coords coords;
  int64_t right = 0;  // answers that were right uncompressed
  int64_t flipped = 0;
  std::vector<Flip> examples;
};

// Leaves out the cells without a flip. The examples are taken from the subtasks in turn.
std::vector<Flips> find_flips(const Study& study, size_t most_cells, size_t examples_each);

}  // namespace kvbench::results

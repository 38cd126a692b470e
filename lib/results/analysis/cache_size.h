#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/record/study.h"

// How much cache a cell really held, which decides the cells that it is compared with.
namespace kvbench::results {

// Two sizes are alike if the larger is at most this many times the smaller. That leaves room for a
// policy's state and for whole chunks, and none for a narrower number format.
inline constexpr double kLikeSize = 1.2;

struct CacheSize {
  // These two are means over the cell's records. Other tools' results have neither.
  std::optional<double> bytes;
  std::optional<double> share;  // of what the uncompressed cell held at the same moment
  bool is_final = false;        // taken when the answer ended, not when the context was compressed
  bool is_over_budget = false;
  // The cell has no bytes to show that it compressed, and all its answers are the baseline's.
  bool repeats_baseline = false;
};

// A press that evicts while decoding is measured when the answer ends. If answers add much to the
// cache, the cells that it is compared with are measured then too.
std::map<const CellResults*, CacheSize> cache_sizes(const std::vector<CellResults>& cells);

// A warning that names the cells with repeats_baseline, if there are any.
std::optional<std::string> repetition_warning(const std::vector<CellResults>& cells);

}  // namespace kvbench::results

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "results/folder/speed.h"
#include "run/config/config.h"

namespace kvbench::run {

struct BenchOptions {
  std::vector<std::string> cells;              // by id; all if empty
  int64_t warm_up = 1;                         // rounds whose times are discarded
  int64_t repeats = 3;                         // rounds whose times do
  std::function<void(std::string_view)> note;  // tells the user what is happening
};

struct Bench {
  std::vector<results::Speed> speeds;
  std::string text;  // of bench.json
};

// Runs each cell alone on the first sample of each task, context length and protocol. Replaces the
// output folder's bench.json after each round that counts. If only some cells are named, the file
// keeps its others.
Bench run_bench(Config config, const BenchOptions& options);

}  // namespace kvbench::run

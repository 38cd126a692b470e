#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/format/grid.h"
#include "results/record/study.h"

namespace kvbench::results {

struct TableOptions {
  std::string format = "text";  // text, markdown, latex, csv or json
  // Names of dimensions (see place.h); no rows means those that suit the columns. Subtasks are
  // averaged unless task or category is chosen. Whatever else varies gets a table of its own.
  std::vector<std::string> rows;
  std::string columns = "ratio";  // or "stats", for the statistics of each row
  std::string metric = "score";   // a measure: see summary.h
  std::string against{kBaselinePress};
  std::optional<double> max_loss;  // adds each press's largest compression within this loss
  std::optional<int64_t> digits;
  bool no_intervals = false;
};

// Throws InputError unless some cell has the measure.
void check_measure(const Study& study, const std::string& measure);

// The table before it gets a format.
Sheet table_sheet(const Study& study, const TableOptions& options);

// The text ends in a newline. Only JSON includes the study's warnings.
std::string render_table(const Study& study, const TableOptions& options = {});

}  // namespace kvbench::results

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/study.h"

namespace kvbench {

struct TableOptions {
  std::string format = "text";  // text, markdown, latex, csv or json
  // Of press, ratio, task, length, protocol and model; no rows means what suits the columns.
  // Subtasks are averaged unless `task` is chosen. Whatever else varies gets a table of its own.
  std::vector<std::string> rows;
  std::string columns = "ratio";  // or `stats`, for the statistics of each row
  std::string metric = "score";   // or any numeric field or metric of the record, or pass@K
  std::string against{kBaselinePress};
  std::optional<double> max_loss;  // adds each press's largest compression within this loss
};

// Ends in a newline. The study's warnings are not part of it: they belong on standard error.
std::string render_table(const Study& study, const TableOptions& options = {});

}  // namespace kvbench

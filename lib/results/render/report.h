#pragma once

#include <string>

#include "results/record/study.h"

namespace kvbench::results {

struct ReportOptions {
  std::string metric = "score";  // of the tables and curves
  double max_loss = 5;
};

// One HTML page that loads nothing else. Each part is cut short so that it stays under 10 MB.
std::string render_report(const Study& study, const ReportOptions& options);

}  // namespace kvbench::results

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/format/grid.h"
#include "results/record/study.h"

namespace kvbench::results {

inline constexpr std::string_view kStatistics = "stats";
inline constexpr std::string_view kByBytes = "bytes";

struct TableOptions {
  std::string format = "text";  // text, markdown, latex, csv or json
  // Names of dimensions, or param:NAME. Without rows, those that suit the columns are taken.
  // Subtasks are averaged unless task or category is chosen. Whatever else varies gets its own
  // table.
  std::vector<std::string> rows;
  std::string columns =
      "ratio";                   // one name, two with a comma between them, kStatistics or kByBytes
  std::string metric = "score";  // a measure: see summary.h
  std::string against{kBaselinePress};
  std::optional<double> max_loss;  // adds each press's largest compression within this loss
  std::optional<int64_t> digits;
  bool no_intervals = false;
  bool joins_benchmarks = true;  // columns of tasks span all benchmarks, in one table
  std::optional<std::string> caption;
  std::string label;          // for LaTeX's \ref
  std::string size = "held";  // the bytes that are a cell's size: held, read or summed
};

// The dimensions that can be rows or columns, apart from the parameters.
std::vector<std::string> dimension_names();
// Splits a list of them at its commas.
std::vector<std::string> split_names(std::string_view text);

// Throws InputError unless some cell has the measure.
void check_measure(const Study& study, const std::string& measure);

// The table before it gets a format.
Sheet table_sheet(const Study& study, const TableOptions& options);

// The text ends in a newline. Only JSON includes the study's warnings.
std::string render_table(const Study& study, const TableOptions& options = {});

}  // namespace kvbench::results

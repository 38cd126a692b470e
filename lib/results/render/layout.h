#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "results/analysis/cache_size.h"
#include "results/analysis/dimensions.h"
#include "results/render/table.h"

// Decides which dimensions are the rows and the columns of a table.
namespace kvbench::results {

struct Layout {
  std::vector<Dimension> rows;
  std::vector<Dimension> columns;   // if there are none, the columns are each row's statistics
  size_t group_depth = 0;           // this many of them come first and form an upper header
  std::vector<std::string> params;  // the names of the dimensions from kFirstParam on
  std::optional<int64_t> digits;
  bool intervals = true;
  SizeKind size = SizeKind::kHeld;
  std::string budget_heading = "ratio";

  [[nodiscard]] bool in_rows(Dimension one) const { return std::ranges::count(rows, one) > 0; }
  [[nodiscard]] bool in_columns(Dimension one) const {
    return std::ranges::count(columns, one) > 0;
  }
  [[nodiscard]] bool shows(Dimension one) const { return in_rows(one) || in_columns(one); }
  [[nodiscard]] std::string name_of(Dimension dimension) const;
};

// Throws InputError if a name is unknown or is given twice.
Layout layout_of(const Study& study, const TableOptions& options);

// "ratio", or "budget" if a cell has a byte budget.
std::string budget_heading(const Study& study);

// Whether the study's cells have more than one name in the dimension.
bool varies(const Study& study, Dimension dimension);

}  // namespace kvbench::results

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/analysis/leaderboard.h"
#include "results/format/grid.h"

// Lays the entries of a leaderboard out in rows and columns.
namespace kvbench::results {

inline constexpr std::string_view kAverage = "average";

struct Layout {
  std::vector<Dimension> rows;
  std::optional<Dimension> columns;  // if there is none, the statistics of each row
  std::optional<int64_t> digits;
  bool intervals = true;
};

// A grid for each combination of the dimensions that the layout does not name.
Sheet pivot(const Study& study, const std::vector<Entry>& entries, const Contest& contest,
            const Layout& layout);

// What the entries measure, such as "string_match_all" or "kl".
std::string measure_name(const std::vector<const Entry*>& entries, const std::string& measure);

}  // namespace kvbench::results

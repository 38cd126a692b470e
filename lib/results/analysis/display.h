#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "results/analysis/statistics.h"
#include "results/record/record.h"

// Writes cells and numbers for people to read.
namespace kvbench::results {

inline constexpr std::string_view kOwnRatio = "own ratio";

// "0.5", "256 tokens", "0.25 of bytes", "64MiB" or kOwnRatio, and nothing for a reference cell.
std::string budget_name(const CellInfo& cell);
// "knorm at 0.5"
std::string cell_name(const CellInfo& cell);
// "niah_single_1 at 4096 tokens, question_hidden"
std::string sample_set_name(const CellInfo& cell);

// "1 sample", "2 samples"
std::string counted(int64_t count, std::string_view noun);
// "a, b, c and 4 more"
std::string listed(const std::vector<std::string>& names, size_t most);
std::string bytes_text(double bytes);
// "50%", "3.1%"
std::string share_text(double share);
// "0.42 ms", "8.15 s", "3.2 h"
std::string seconds_text(double seconds);
std::string p_value_text(double p_value);

struct NumberStyle {
  Scale scale = Scale::kPercent;
  std::optional<int64_t> digits;  // after the point; by default, what suits the scale
  bool is_in_bytes = false;

  [[nodiscard]] std::string number(double value) const;
  [[nodiscard]] std::string difference(double value) const;  // with its sign
  // "[64, 97]", rounded outwards; nothing if there is none.
  [[nodiscard]] std::string interval(const std::optional<Interval>& bounds) const;
};

}  // namespace kvbench::results

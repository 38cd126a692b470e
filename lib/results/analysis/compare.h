#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/analysis/statistics.h"
#include "results/record/study.h"

// Compares a new run with a baseline, cell by cell.
namespace kvbench::results {

struct Gate {
  // How far the mean score may drop. Without it, a cell fails if it is significantly worse.
  std::optional<double> max_drop;
  std::optional<double> max_kl_rise;
  // A fault can lower kl by luck, so a change that should alter nothing is limited both ways.
  std::optional<double> max_kl_fall;
  bool unpaired = false;  // compares means, so that the samples may differ

  [[nodiscard]] bool watches_kl() const { return max_kl_rise || max_kl_fall; }
};

struct Verdict {
  CellInfo cell;
  std::optional<Estimate> before;
  std::optional<Estimate> after;
  std::optional<Estimate> change;
  std::optional<double> p_value;  // of a paired change, by Holm over all cells
  std::optional<double> kl_rise;
  std::vector<std::string> failures;
};

struct Comparison {
  std::vector<Verdict> verdicts;  // for each cell that the baseline has scores of
  std::vector<std::string> notes;

  [[nodiscard]] int64_t failed() const;
};

// Cells are matched by task, protocol, press and budget. Throws InputError if the baseline lacks a
// measure that the gate limits, since such a gate could not fail.
Comparison compare(const Study& base, const Study& fresh, Gate gate);

}  // namespace kvbench::results

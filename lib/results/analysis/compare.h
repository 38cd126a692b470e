#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/analysis/statistics.h"
#include "results/record/study.h"

// Holds a new run to a baseline, cell by cell.
namespace kvbench::results {

struct Gate {
  // Of the mean score. Without it, a cell fails if it is significantly worse.
  std::optional<double> max_drop;
  std::optional<double> max_kl_rise;
  // A fault can help by luck, so a change that should alter nothing is held both ways.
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

// Cells are matched by task, protocol, press and budget. Throws InputError if the baseline lacks
// what the gate watches, since such a gate could not fail.
Comparison compare(const Study& base, const Study& fresh, Gate gate);

std::string comparison_text(const Comparison& comparison);
std::string comparison_markdown(const Comparison& comparison);
std::string comparison_junit(const Comparison& comparison);

}  // namespace kvbench::results

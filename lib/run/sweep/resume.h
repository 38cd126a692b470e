#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "results/folder/record_writer.h"
#include "run/plan/workload.h"

// How much of a study a results folder has.
namespace kvbench::run {

// The cells, as indices into the config's, whose line is absent, an error, short of a diagnostic,
// or known to have been made wrongly.
std::vector<size_t> missing_cells(const Plan& plan, const Group& group, const TrialDigest& trial,
                                  int64_t repeat, const results::StoredLines& store);

struct Backlog {
  std::vector<size_t> groups;           // those that lack a line
  std::vector<size_t> groups_to_score;  // those with a line from another revision of the scorer
  int64_t missing = 0;                  // lines
  int64_t stored = 0;
  std::vector<std::string> warnings;
};

// Throws InputError if a stored line was made from something else.
Backlog find_backlog(const Plan& plan, const Survey& survey, const results::StoredLines& store);

// Scores the lines of groups_to_score again, without the model, and appends those that change.
// Returns what the user should hear of it.
std::string score_backlog(const Plan& plan, const Survey& survey, const Backlog& backlog,
                          results::Store& store);

}  // namespace kvbench::run

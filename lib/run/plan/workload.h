#pragma once

#include <string>
#include <vector>

#include "results/folder/shard.h"
#include "results/record/study.h"
#include "run/plan/fingerprint.h"
#include "run/plan/plan.h"

// Lists the inputs, cells and samples that a plan asks for.
namespace kvbench::run {

struct Workload {
  std::vector<std::vector<InputDigest>> inputs;  // by group, and then by sample and turn
  std::vector<size_t> groups;                    // of this shard
  std::vector<results::PlannedCell> cells;       // of this shard
  std::vector<results::PlannedCell> cells_of_study;
  std::vector<results::SampleList> samples;  // of this shard
  std::vector<results::SampleList> samples_of_study;
  results::Description description;  // as in results::ResultsFile
  std::vector<std::string> warnings;
};

// Makes and checks every sample, also of other shards, a group at a time. Throws InputError and
// Interrupted.
Workload list_workload(const Plan& plan, results::Shard shard = {});

// Whether the cell has a record of that turn. It has none if the turn lacks a gold answer, or if
// the cell is the uncompressed one and the sample passes the model's limit.
bool is_planned(const StudyCell& cell, const InputDigest& input);

}  // namespace kvbench::run

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "results/folder/shard.h"
#include "results/record/study.h"
#include "run/plan/fingerprint.h"
#include "run/plan/plan.h"

// What a study asks for.
namespace kvbench::run {

struct Survey {
  std::vector<std::vector<TrialDigest>> trials;  // by group and member
  std::vector<size_t> groups;                    // of this shard
  std::vector<results::PlannedCell> cells;       // the same
  std::vector<results::PlannedCell> cells_of_study;
  std::vector<results::SampleList> samples;  // of this shard
  std::vector<results::SampleList> samples_of_study;
  results::Description description;  // as in RunState
  std::vector<std::string> warnings;
};

// Makes and checks every sample, also of other shards, a group at a time. Throws InputError and
// Interrupted.
Survey survey_plan(const Plan& plan, results::Shard shard = {});

// The uncompressed cell cannot answer a sample that passes the model's limit.
bool is_planned(const StudyCell& cell, const TrialDigest& trial);

}  // namespace kvbench::run

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "results/folder/shard.h"
#include "results/record/study.h"
#include "run/plan/fingerprint.h"
#include "run/plan/plan.h"
#include "run/plan/sample_sets.h"

// Lists the inputs, cells and samples that a plan asks for.
namespace kvbench::run {

struct Workload {
  std::vector<SampleSet> sets;
  // By group, and then by sample and turn. Of other shards' groups, only each set's first has any.
  std::vector<std::vector<InputDigest>> inputs;
  std::vector<size_t> groups;               // of this shard
  std::vector<results::PlannedCell> cells;  // of this shard, as long as none of them stops
  std::vector<results::PlannedCell> cells_of_study;
  std::vector<results::SampleList> samples;  // of this shard
  std::vector<results::SampleList> samples_of_study;
  // These two are the same in every shard.
  results::Description description;  // as in results::ResultsFile
  std::vector<std::string> data;     // a hash of each task's samples
  std::vector<std::string> warnings;
  std::string cache_key;  // It is empty if the digests were read from the cache.
};

// Makes and checks the shard's samples, a group at a time, unless `folder` has their digests in its
// cache. Throws InputError and Interrupted.
Workload list_workload(const Plan& plan, results::Shard shard = {},
                       const std::filesystem::path& folder = {},
                       const std::function<void(std::string_view)>& note = {});

// Whether the cell has a record of that turn. It has none if the turn lacks a gold answer, or if
// the cell is the uncompressed one and the sample passes the model's limit.
bool is_planned(const StudyCell& cell, const InputDigest& input);

}  // namespace kvbench::run

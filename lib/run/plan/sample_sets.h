#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "results/folder/shard.h"
#include "run/plan/plan.h"

// Lists a study's samples without making them, and deals them to the shards.
namespace kvbench::run {

struct ListedSample {
  std::string id;
  std::string context_id;
  tasks::SampleOutline outline;
  size_t group = 0;     // the first of its context
  bool is_own = false;  // whether this shard answers it
};

// The samples of one subtask at one length.
struct SampleSet {
  size_t task = 0;
  // Every shard makes the groups of this sample's context. They stand for the whole set wherever
  // shards must agree.
  tasks::SampleKey first;
  size_t first_group = 0;
  std::vector<ListedSample> samples{};  // in the order in which a cell takes them
  // How many samples a cell has after each round. Without a precision there is only one round.
  std::vector<int64_t> round_ends{};
  std::vector<bool> own_cells{};  // whether this shard answers each cell of the config
};

// The sets are in the order of their first samples.
std::vector<SampleSet> list_sample_sets(const Plan& plan, results::Shard shard);

// Whether the cells of this set may stop at the config's precision.
bool may_stop(const Plan& plan, const SampleSet& set);

}  // namespace kvbench::run

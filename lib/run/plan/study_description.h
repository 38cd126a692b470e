#pragma once

#include <string>
#include <vector>

#include "results/record/description.h"
#include "run/plan/workload.h"

// Describes a whole study in a way that every shard can afford. It takes the ids of all samples,
// hashes of all that they read from the user's files, and the prompts of each set's first context.
// Those prompts show a change of the tokenizer, of the chat template or of a task's generator.
namespace kvbench::run {

// Both need only the workload's sets, and the digests of each set's first context.
results::Description describe_study(const Plan& plan, const Workload& workload);
// Gives a hash for each task, which also depends on the order of its samples.
std::vector<std::string> hash_tasks(const Plan& plan, const Workload& workload);

}  // namespace kvbench::run

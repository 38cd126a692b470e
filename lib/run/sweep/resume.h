#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "results/folder/record_writer.h"
#include "run/plan/workload.h"

// Finds the part of a study that a results folder still lacks.
namespace kvbench::run {

// For one group, how many repeats each cell lacks of each turn. A record is lacking if it is
// absent, is an error, lacks a diagnostic, or is known to have been made wrongly.
using Lacking = std::vector<std::vector<int16_t>>;  // by the group's digests, and then by cell

// Gives the indices of the config's cells that lack this repeat of any turn of the input. `turns`
// are among the group's digests in the workload.
std::vector<size_t> missing_cells(const Plan& plan, const Workload& workload, size_t group,
                                  std::span<const InputDigest> turns, int64_t repeat,
                                  const Lacking& lacking, const results::RecordIndex& records);

// Gives the stored record if it makes it needless to answer that turn again.
std::optional<results::Record> finished_record(const Plan& plan, const ContextGroup& group,
                                               const InputDigest& input, const StudyCell& cell,
                                               int64_t repeat, const results::RecordIndex& records);

struct RemainingWork {
  std::map<size_t, Lacking> lacking;    // for each group of the shard
  std::vector<size_t> groups_to_score;  // those with a record from another revision of the scorer
  std::vector<std::string> warnings;
};

// Throws InputError if a stored record was made from another model, prompt or setting.
RemainingWork find_remaining_work(const Plan& plan, const Workload& workload,
                                  const results::RecordIndex& records);

// Scores the records of groups_to_score again, without the model, and appends those that change.
// Returns a message for the user.
std::string score_outdated(const Plan& plan, const Workload& workload,
                           const RemainingWork& remaining, results::RecordWriter& records);

}  // namespace kvbench::run

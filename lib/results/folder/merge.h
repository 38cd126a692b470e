#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "results/record/study.h"

namespace kvbench::results {

struct Merged {
  Study study;  // its warnings name what is missing or doubled
  std::vector<std::string> notices;
};

// Joins shards into a results folder like that of one run, and changes none of them. A source is a
// shard's folder, or one that holds shards. Records that the output already has stay, unless
// `fresh` is set. Throws InputError, before it writes, if a shard belongs to another study.
Merged merge_shards(const std::vector<std::filesystem::path>& sources,
                    const std::filesystem::path& output, bool fresh);

}  // namespace kvbench::results

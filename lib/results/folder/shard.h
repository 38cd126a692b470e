#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "results/record/sample_list.h"
#include "results/record/study.h"

// A shard is a part of a study that runs on its own. Its shard.json describes the whole study.
namespace kvbench::results {

inline constexpr std::string_view kShardFile = "shard.json";

struct Shard {
  static constexpr int64_t kMostShards = 100'000;

  int64_t index = 0;
  int64_t count = 1;

  [[nodiscard]] bool is_valid() const {
    return 0 <= index && index < count && count <= kMostShards;
  }
  // Contexts are dealt in turn, so that each shard gets its share of the long ones.
  [[nodiscard]] bool takes(int64_t context) const { return context % count == index; }
  // This is also the name of its folder.
  [[nodiscard]] std::string name() const;
};

struct ShardFile {
  Shard shard;
  std::vector<PlannedCell> study;   // the plan of all shards together
  std::vector<SampleList> samples;  // of all shards together
};

void write_shard_file(const std::filesystem::path& folder, const ShardFile& file);
// Throws InputError, naming the file.
ShardFile read_shard_file(const std::filesystem::path& folder);

}  // namespace kvbench::results

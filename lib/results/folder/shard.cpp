#include "results/folder/shard.h"

#include "base/io/files.h"
#include "results/folder/results_file.h"
#include "results/record/json_fields.h"

namespace kvbench::results {

std::string Shard::name() const { return fmt::format("shard-{}-of-{}", index, count); }

void write_shard_file(const std::filesystem::path& folder, const ShardFile& file) {
  std::vector<Json> cells;
  for (const PlannedCell& planned : file.study) {
    Json& cell = cells.emplace_back(Json::object());
    add_cell_fields(planned.info, cell);
    cell["planned_lines"] = planned.lines;
    cell["scorer_revision"] = planned.scorer_revision;
  }
  const Json head{
      {"format_version", kResultsFormat}, {"index", file.shard.index}, {"count", file.shard.count}};
  write_atomically(
      folder / kShardFile,
      text_with_lists(head, {{"samples", sample_lists_json(file.samples)}, {"cells", cells}}));
}

ShardFile read_shard_file(const std::filesystem::path& folder) {
  return read_versioned(folder / kShardFile, [](const Json& file) {
    const Shard shard{required_field<int64_t>(file, "index"),
                      required_field<int64_t>(file, "count")};
    if (!shard.is_valid()) throw InputError("there is no {}", shard.name());
    return ShardFile{shard, plan_in(file), sample_lists_in(file)};
  });
}

}  // namespace kvbench::results

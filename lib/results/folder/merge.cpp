#include "results/folder/merge.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/io/output.h"
#include "base/lists.h"
#include "results/analysis/display.h"
#include "results/folder/config_paths.h"
#include "results/folder/record_writer.h"
#include "results/folder/results_file.h"
#include "results/folder/shard.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNamed = 8;

struct ShardResults : ResultsFile {
  fs::path folder;
  ShardFile file;
};

// A shard that was killed before it wrote both files has no records either.
bool is_shard(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / kShardFile, absent) && fs::exists(folder / kResultsFile, absent);
}

std::vector<fs::path> shards_in(const fs::path& source) {
  if (is_shard(source)) return {source};
  std::vector<fs::path> folders;
  std::error_code fault;
  for (const fs::directory_entry& entry : fs::directory_iterator(source, fault)) {
    if (is_shard(entry.path())) folders.push_back(entry.path());
  }
  if (fault) throw InputError("{}: {}", source.string(), fault.message());
  if (folders.empty()) {
    throw InputError("{}: it is no shard and holds none; run --shard makes them", source.string());
  }
  std::ranges::sort(folders);
  return folders;
}

ShardResults read_part(const fs::path& folder) {
  ShardResults part{read_results_file(folder), folder, read_shard_file(folder)};
  if (part.config.empty() || part.provenance.empty()) {
    throw InputError(R"({}: "config" or "provenance" is missing)",
                     (folder / kResultsFile).string());
  }
  part.description.try_emplace("scorer_revision", "1");  // kvbench 0.1 wrote no description
  return part;
}

// Shards must also agree in which answers the whole study asks for.
Description settings_and_plan(const ShardResults& part) {
  Description settings = part.settings();
  std::set<std::string> tasks;
  std::set<std::string> cells;
  for (const PlannedCell& cell : part.file.study) {
    tasks.insert(cell.info.task);
    cells.insert(cell.info.cell_id);
  }
  settings["tasks"] = listed({tasks.begin(), tasks.end()}, tasks.size());
  settings["cells"] = hash_value(hash_list({cells.begin(), cells.end()}));
  for (const char* key : {"protocol", "diagnostics"}) {
    Json list = part.config.value(key, Json());
    if (list.is_array()) std::sort(list.begin(), list.end());
    settings[key] = dump_json(list);
  }
  settings["precision"] = dump_json(part.config.value("precision", Json()));
  if (const Json sampling = part.config.value("sampling", Json()); sampling.contains("repeats")) {
    settings["sampling.repeats"] = dump_json(sampling["repeats"]);
  }
  settings["number of shards"] = std::to_string(part.file.shard.count);
  return settings;
}

// A setting that differs is the cause of most other differences, so it is named alone.
Mismatches compare_parts(const ShardResults& one, const ShardResults& other) {
  const auto data = [](const ShardResults& part) -> Description {
    return {
        {"samples", hash_value(Hasher().add(dump_json(part.provenance.value("data", Json()))))}};
  };
  Mismatches found = mismatches(settings_and_plan(one), settings_and_plan(other));
  if (found.empty()) found = mismatches(one.description, other.description);
  return found.empty() ? mismatches(data(one), data(other)) : found;
}

std::vector<ShardResults> read_parts(const std::vector<fs::path>& sources, const fs::path& output) {
  std::vector<ShardResults> parts;
  std::set<fs::path> known;
  for (const fs::path& source : sources) {
    for (const fs::path& folder : shards_in(source)) {
      if (known.insert(fs::canonical(folder)).second) parts.push_back(read_part(folder));
    }
  }
  if (is_shard(output))
    throw InputError("{}: this is a shard; choose another --output", output.string());
  std::ranges::stable_sort(parts, {},
                           [](const ShardResults& part) { return part.file.shard.index; });
  for (const ShardResults& part : parts) {
    const Mismatches found = compare_parts(parts[0], part);
    if (found.empty()) continue;
    const char* advice = "";
    if (needs_only_rescoring(found)) {
      advice = ". Run the older shard again, which only scores its answers anew";
    } else if (part.provenance.value("build", Json()) !=
               parts[0].provenance.value("build", Json())) {
      advice = ". Different builds of kvbench wrote them, so try running the older shard again";
    }
    throw InputError("{}: from another study than {}; they differ in {}{}", part.folder.string(),
                     parts[0].folder.string(), mismatch_text(found), advice);
  }
  return parts;
}

// Under a precision, one shard has all the answers of a cell on a subtask, and knows where it
// stopped.
std::vector<PlannedCell> joined_plan(const std::vector<ShardResults>& parts) {
  std::map<std::string, const PlannedCell*> stopped;
  for (const ShardResults& part : parts) {
    for (const PlannedCell& cell : part.plan) {
      if (cell.stopped_after > 0) stopped.emplace(cell_key(cell.info), &cell);
    }
  }
  std::vector<PlannedCell> plan = parts[0].file.study;
  for (PlannedCell& cell : plan) {
    const auto found = stopped.find(cell_key(cell.info));
    if (found == stopped.end()) continue;
    cell.lines = found->second->lines;
    cell.stopped_after = found->second->stopped_after;
  }
  return plan;
}

ResultsFile joined_results(const std::vector<ShardResults>& parts, const fs::path& output) {
  const int64_t count = parts[0].file.shard.count;
  std::vector<bool> is_present(count);
  std::vector<bool> is_complete(count);
  ResultsFile joined{.plan = joined_plan(parts),
                     .samples = parts[0].file.samples,
                     .description = parts[0].description,
                     .config = parts[0].config,
                     .provenance = parts[0].provenance};
  joined.config["output"] = output.string();
  joined.config = stored_config(joined.config, output, parts[0].folder);
  for (const ShardResults& part : parts) {
    is_present[part.file.shard.index] = true;
    if (part.complete) is_complete[part.file.shard.index] = true;
    for (const std::string& warning : part.warnings) add_once(warning, joined.warnings);
    joined.provenance["shards"].push_back({{"index", part.file.shard.index},
                                           {"build", part.provenance.value("build", Json())},
                                           {"device", part.provenance.value("device", Json())}});
    joined.timing.load_seconds += part.timing.load_seconds;
    joined.timing.sweep_seconds += part.timing.sweep_seconds;
    joined.timing.answers += part.timing.answers;
  }
  std::map<std::string, std::vector<std::string>> faults;
  for (int64_t index = 0; index < count; ++index) {
    if (is_complete[index]) continue;
    faults[is_present[index] ? "unfinished" : "missing"].push_back(Shard{index, count}.name());
  }
  for (const auto& [fault, names] : faults) {
    joined.warnings.push_back(fmt::format("{}: {}", fault, listed(names, kMostNamed)));
  }
  joined.complete = faults.empty();
  return joined;
}

// Visits the records that the shard's config asks for and that no later record supersedes.
void visit_records(const ShardResults& part, const std::function<void(const Record&)>& visit) {
  const RecordIndex index(part.folder);
  const SampleFilter filter(part.samples, part.plan);
  std::set<std::string> of_other_shards;
  for (const PlannedCell& cell : part.file.study) of_other_shards.insert(cell_key(cell.info));
  for (const PlannedCell& cell : part.plan) of_other_shards.erase(cell_key(cell.info));
  read_records(part.folder / kPredictionsFile, [&](const Record& record, LinePlace place) {
    if (!index.is_last(record, place) || filter.leaves_out(record)) return;
    if (!of_other_shards.contains(cell_key(record.cell))) visit(record);
  });
}

void refuse_other_answer(const Record& stored, const Description& wanted, const ShardResults& part,
                         const fs::path& output) {
  const Mismatches found = mismatches(description_of(stored), wanted);
  if (found.empty() || needs_only_rescoring(found)) return;
  throw InputError(
      "{}: its answer of cell {} to sample {} was made from something else than those in {}; they "
      "differ in {}. Choose another --output, or pass --fresh to move the old results aside",
      output.string(), stored.cell.cell_id, stored.sample_id, part.folder.string(),
      mismatch_text(found));
}

// Records that the output already has will stand in for those of a missing or unfinished shard, so
// they must belong to the same study.
void check_output_records(const ShardResults& part, const RecordIndex& merged) {
  if (!holds_data(merged.folder() / kPredictionsFile)) return;
  std::set<std::string> cells;
  for (const PlannedCell& cell : part.file.study) cells.insert(cell_key(cell.info));
  const SampleFilter filter(part.file.samples);
  Description wanted = part.settings();
  std::erase_if(wanted, [](const auto& entry) { return entry.first.starts_with("tasks."); });
  wanted.erase("system");  // A record has the hash of its own sample's, and not the config's text.
  for (const auto& [key, value] : part.description) {
    if (!value.starts_with('#') && key != "scorer_revision") wanted[key] = value;
  }
  read_records(merged.folder() / kPredictionsFile, [&](const Record& record, LinePlace place) {
    if (!record.ok() || !merged.is_last(record, place) || filter.leaves_out(record)) return;
    if (cells.contains(cell_key(record.cell)))
      refuse_other_answer(record, wanted, part, merged.folder());
  });
}

// A shard that ran again may have scored an answer anew, or made it again.
bool supersedes(const Record& record, const Record& stored) {
  return record.ok() && (!stored.ok() || !has_diagnostics(stored.fingerprint, record.fingerprint) ||
                         (!record.description.empty() && record.description != stored.description));
}

// Reads every record, so that nothing is written if one is damaged or contradicts the output.
// Returns the warnings.
std::vector<std::string> check_records(const std::vector<ShardResults>& parts,
                                       const RecordIndex& merged) {
  std::unordered_map<uint64_t, const ShardResults*> first_seen;
  std::map<std::pair<const ShardResults*, const ShardResults*>, int64_t> doubled;
  for (const ShardResults& part : parts) {
    visit_records(part, [&](const Record& record) {
      const auto [seen, is_new] = first_seen.try_emplace(answer_key(record), &part);
      if (!is_new) ++doubled[{seen->second, &part}];
      const auto stored = merged.find(record);
      if (stored && stored->ok() && record.ok()) {
        refuse_other_answer(*stored, description_of(record), part, merged.folder());
      }
    });
  }
  if (!merged.folder().empty()) check_output_records(parts[0], merged);
  std::vector<std::string> warnings;
  warnings.reserve(doubled.size());
  for (const auto& [pair, count] : doubled) {
    warnings.push_back(fmt::format("doubled: {} and {} share {}; each counts once",
                                   pair.first->folder.string(), pair.second->folder.string(),
                                   counted(count, "answer")));
  }
  return warnings;
}

}  // namespace

Merged merge_shards(const std::vector<fs::path>& sources, const fs::path& output, bool fresh) {
  const std::vector<ShardResults> parts = read_parts(sources, output);
  ResultsFile joined = joined_results(parts, output);
  for (std::string& warning : check_records(parts, fresh ? RecordIndex() : RecordIndex(output))) {
    joined.warnings.push_back(std::move(warning));
  }
  RecordWriter writer(output, fresh);
  for (const ShardResults& part : parts) {
    visit_records(part, [&](const Record& record) {
      const auto stored = writer.find(record);
      if (!stored || supersedes(record, *stored)) writer.append(record);
    });
  }
  return {write_results(output, joined), writer.notices()};
}

}  // namespace kvbench::results

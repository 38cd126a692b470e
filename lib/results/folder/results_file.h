#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"
#include "results/record/description.h"
#include "results/record/sample_list.h"
#include "results/record/study.h"

// Reads and writes results.json. predictions.jsonl may also hold records that only earlier configs
// asked for. They stay there, but results.json and tables leave them out, with a warning.
namespace kvbench::results {

// Summed over all runs on a folder, except those that were killed.
struct Timing {
  double load_seconds = 0;
  double sweep_seconds = 0;
  int64_t answers = 0;
};

// The part of results.json that cannot be derived from the records.
struct ResultsFile {
  bool complete = false;
  std::vector<PlannedCell> plan;      // in the order in which tables should show it
  std::vector<std::string> warnings;  // those about the run as a whole
  std::vector<SampleList> samples;
  // For each key of the records' descriptions, their common value or a hash of all their values.
  Description description;
  Json config = Json::object();  // see stored_config
  Json provenance = Json::object();
  Timing timing;

  [[nodiscard]] Description settings() const { return settings_in(config, provenance); }
};

// Reads the `cells` of results.json or shard.json. Throws InputError.
std::vector<PlannedCell> plan_in(const Json& file);

// Throws InputError, naming the file and the field.
ResultsFile read_results_file(const std::filesystem::path& folder);
// Gives an empty one if the file is absent or damaged, since a run then simply writes it anew.
ResultsFile previous_results_file(const std::filesystem::path& folder);

// Summarizes the records and replaces results.json atomically. A run calls this before its first
// answer, so that a killed run is known to be unfinished, and again when it ends or is interrupted.
Study write_results(const std::filesystem::path& folder, const ResultsFile& file);

// Reads a folder, or the folder of one of its two files. Takes no lock, so it may be in use.
Study read_results(const std::filesystem::path& path, bool all_cells = false);

}  // namespace kvbench::results

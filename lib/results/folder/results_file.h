#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "results/record/description.h"
#include "results/record/sample_list.h"
#include "results/record/study.h"

// results.json, and the study that it and the record make together.
//
// The record may hold cells, samples and repeats of earlier configs. Those that the plan lacks stay
// in the record, but are left out of results.json and of tables, with a warning. `table --all`
// shows such cells.
namespace kvbench::results {

struct RunState {
  bool complete = false;
  std::vector<PlannedCell> plan;      // in the order in which tables should show it
  std::vector<std::string> warnings;  // about the run; those of lines and the alarms are added
  std::vector<SampleList> samples;
  // Each part of the lines' descriptions, over the whole study: its value, or a hash of its values.
  Description description;
};

// From a file's `cells`. Throws InputError.
std::vector<PlannedCell> plan_in(const Json& file);

// `config` is stored as it is given; see stored_config.
// Reads the record and replaces results.json atomically. A run calls it before its first line, so
// that a killed run is known to be unfinished, and when it ends or is interrupted. The study's
// warnings are those of results.json.
Study write_results(const std::filesystem::path& folder, const RunState& state, const Json& config,
                    const Json& provenance, const Json& timing);

// Reads a folder, or the folder of one of its two files. Takes no lock, so it may be in use.
Study read_results(const std::filesystem::path& path, bool all_cells = false);

}  // namespace kvbench::results

#include "results/folder/results_file.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/io/files.h"
#include "base/io/output.h"
#include "base/params.h"
#include "results/analysis/cell_mismatches.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/analysis/warnings.h"
#include "results/folder/record_index.h"
#include "results/folder/speed.h"
#include "results/format/escape.h"
#include "results/record/fields.h"
#include "results/record/json_fields.h"
#include "results/record/record_reader.h"

#include "base/lists.h"
#include "base/table/table_file.h"
#include "results/analysis/dimensions.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

Study read_predictions(const fs::path& folder, const SampleFilter& filter) {
  const fs::path file = folder / kPredictionsFile;
  StudyBuilder builder(file);
  std::unordered_set<uint64_t> left_out;
  const std::optional<TornLine> torn =
      read_records(file, [&](const Record& record, LinePlace place) {
        if (filter.leaves_out(record)) {
          left_out.insert(answer_key(record));
        } else {
          builder.add(record, place);
        }
      });
  Study study{.name = folder.string(), .cells = std::move(builder).finish()};
  if (torn) {
    study.warnings.push_back(
        fmt::format("{}:{}: the last line is torn, and was skipped", file.string(), torn->number));
  }
  if (!left_out.empty()) {
    study.warnings.push_back(
        fmt::format("left out: {} of predictions.jsonl, whose samples or repeats the last config "
                    "did not ask for",
                    counted(std::ssize(left_out), "line")));
  }
  return study;
}

// An earlier config may have had another model or decoding, and then its cells are another run.
void set_apart(const std::vector<CellResults>& planned, CellResults& cell, Study& study) {
  const auto kinship = [&](const CellResults& other) {
    return std::pair(other.info.task == cell.info.task && other.info.subtask == cell.info.subtask,
                     sample_set_key(other.info) == sample_set_key(cell.info));
  };
  const CellResults* peer = nullptr;
  for (const CellResults& candidate : planned) {
    if (candidate.scored.empty()) continue;
    if (peer == nullptr || kinship(candidate) > kinship(*peer)) peer = &candidate;
  }
  if (peer == nullptr) return;
  Mismatches found = mismatches(cell, {}, *peer, {});
  if (!kinship(*peer).first) {
    std::erase_if(found, [](const Mismatch& part) { return part.aspect != Aspect::kSubject; });
  }
  if (found.empty()) return;
  cell.run = "earlier config: " + mismatch_text(found);
  add_once("cells of an earlier config are shown as a separate run: they differ in " +
               mismatch_text(found),
           study.warnings);
}

// Puts the cells in the plan's order, including those that have no record yet.
void apply_plan(const std::vector<PlannedCell>& plan, bool all_cells, Study& study) {
  std::map<std::string, CellResults*> unplanned;
  for (CellResults& cell : study.cells) unplanned[cell_key(cell.info)] = &cell;
  std::vector<CellResults> cells;
  for (const PlannedCell& planned : plan) {
    const auto found = unplanned.extract(valid_utf8(cell_key(planned.info)));
    CellResults& cell = cells.emplace_back(found ? std::move(*found.mapped()) : CellResults{});
    if (!found) cell.info = planned.info;
    cell.info.label = planned.info.shown_label();
    cell.info.model = valid_utf8(planned.info.model);  // its folder may have been renamed
    if (!planned.info.params.text.empty()) cell.info.params = planned.info.params;
    cell.planned = planned.lines;
    cell.stopped_after = planned.stopped_after;
    cell.scorer_revision = planned.scorer_revision;
  }
  if (std::ranges::any_of(cells, [](const CellResults& cell) {
        return std::ssize(cell.scored) + cell.errors > cell.planned;
      })) {
    study.warnings.emplace_back(
        "the scores count samples that the last config did not ask for; run it again to leave "
        "them out, which answers nothing anew");
  }
  if (all_cells) {
    for (const auto& [key, cell] : unplanned) set_apart(cells, *cell, study);
    for (const auto& [key, cell] : unplanned) cells.push_back(std::move(*cell));
  } else if (!unplanned.empty()) {
    std::set<std::string> names;
    for (const auto& [key, cell] : unplanned) {
      names.insert(fmt::format("{} on {}", cell_name(cell->info), sample_set_name(cell->info)));
    }
    study.warnings.push_back(fmt::format(
        "predictions.jsonl also holds {} that the last config did not ask for, such as {}; "
        "see table --all",
        counted(std::ssize(unplanned), "cell"), *names.begin()));
  }
  study.cells = std::move(cells);
}

std::set<std::string> builds_in(const Json& provenance) {
  std::set<std::string> builds;
  const auto add = [&](const Json& object) {
    if (object.contains("build")) builds.insert(call_text(object["build"]));
  };
  add(provenance);
  std::ranges::for_each(provenance.value("shards", Json()), add);
  return builds;
}

// A row's `task` column replaces the file's name as its subtask, so only the config tells the file.
void name_data_files(const Json& config, std::vector<CellResults>& cells) {
  std::vector<std::string> files;
  for (const Json& task : member(config, "tasks")) {
    if (member(task, "name") != kUserDataTask) continue;
    files.push_back(without_gz(call_text(member(task, "path"))).stem());
  }
  for (CellResults& cell : cells) {
    if (cell.info.task != kUserDataTask) continue;
    cell.data_file = files.size() == 1 && cell.planned > 0 ? files.front() : cell.info.subtask;
  }
  title_user_data(cells);
}

Study read_study(const fs::path& folder, const ResultsFile& file, bool all_cells) {
  Study study = read_predictions(folder, SampleFilter(file.samples, file.plan));
  if (!file.plan.empty()) apply_plan(file.plan, all_cells, study);
  study.complete = file.complete && std::ranges::none_of(study.cells, &CellResults::lacks_records);
  name_data_files(file.config, study.cells);
  study.settings = file.settings();
  study.builds = builds_in(file.provenance);
  for (const auto& warnings : {file.warnings, warnings_about(study.cells)}) {
    study.warnings.insert(study.warnings.end(), warnings.begin(), warnings.end());
  }
  return study;
}

std::vector<std::string> stored_warnings(std::vector<std::string> warnings) {
  for (std::string& warning : warnings) warning = without_folders(warning);
  return warnings;
}

std::vector<Json> summaries_of(const std::vector<CellResults>& cells) {
  const std::vector<const CellResults*> baselines = baselines_of(cells);
  std::vector<Json> summaries(cells.size());
  for (size_t at = 0; at < cells.size(); ++at) summaries[at] = summarize(cells[at], baselines[at]);
  return summaries;
}

void visit_timing(auto& timing, const auto& visit) {
  visit("load_seconds", timing.load_seconds);
  visit("sweep_seconds", timing.sweep_seconds);
  visit("answers", timing.answers);
}

}  // namespace

std::vector<PlannedCell> plan_in(const Json& file) {
  std::vector<PlannedCell> plan;
  for (const Json& cell : required_field<std::vector<Json>>(file, "cells")) {
    PlannedCell planned;
    read_field(cell, "planned_lines", planned.lines);
    read_field(cell, "scorer_revision", planned.scorer_revision);
    read_field(cell, "stopped_after", planned.stopped_after);
    read_cell_fields(planned.info,
                     [&](const char* name, auto& field) { read_field(cell, name, field); });
    if (planned.lines > 0) plan.push_back(std::move(planned));
  }
  return plan;
}

ResultsFile read_results_file(const fs::path& folder) {
  return read_versioned(folder / kResultsFile, [](const Json& json) {
    ResultsFile file{.complete = required_field<bool>(json, "complete"),
                     .plan = plan_in(json),
                     .samples = sample_lists_in(json),
                     .description = description_in(member(json, "description"))};
    read_field(json, "run_warnings", file.warnings);
    read_field(json, "config", file.config);
    read_field(json, "provenance", file.provenance);
    if (!file.config.is_object() || !file.provenance.is_object()) {
      throw InputError(R"("config" and "provenance" must be objects)");
    }
    visit_timing(file.timing, [&](const char* name, auto& field) {
      read_field(member(json, "timing"), name, field);
    });
    return file;
  });
}

ResultsFile previous_results_file(const fs::path& folder) {
  try {
    return folder.empty() ? ResultsFile() : read_results_file(folder);
  } catch (const InputError&) {
    return {};
  }
}

Study write_results(const fs::path& folder, const ResultsFile& file) {
  Study study = read_study(folder, file, /*all_cells=*/false);
  Json head{{"format_version", kResultsFormat},
            {"complete", study.complete},
            {"config", file.config},
            {"provenance", file.provenance},
            {"description", file.description}};
  visit_timing(file.timing, [&](const char* name, auto field) { head["timing"][name] = field; });
  head["warnings"] = stored_warnings(study.warnings);
  head["run_warnings"] = stored_warnings(file.warnings);
  const Json lists{{"cells", summaries_of(study.cells)},
                   {"samples", sample_lists_json(file.samples)}};
  write_atomically(folder / kResultsFile, text_with_lists(head, lists));
  return study;
}

Study read_results(const fs::path& path, bool all_cells) {
  const bool is_file = path.filename() == kPredictionsFile || path.filename() == kResultsFile;
  fs::path folder = is_file ? path.parent_path() : path;
  if (folder.empty()) folder = ".";
  std::error_code fault;
  if (!fs::exists(folder / kPredictionsFile, fault)) {
    throw InputError("{}: {}", folder.string(),
                     fs::exists(folder, fault) ? "not a results folder: it has no predictions.jsonl"
                                               : "there is no such folder");
  }
  const ResultsFile file =
      fs::exists(folder / kResultsFile)
          ? read_results_file(folder)
          : ResultsFile{.warnings = {"there is no results.json to say that the run finished"}};
  return with_speeds(folder, read_study(folder, file, all_cells));
}

}  // namespace kvbench::results

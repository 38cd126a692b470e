#include "results/folder/speed.h"

#include <algorithm>
#include <map>
#include <memory>

#include "base/io/output.h"
#include "base/lists.h"
#include "results/analysis/cell_mismatches.h"
#include "results/record/fields.h"
#include "results/record/json_fields.h"

namespace kvbench::results {
namespace {

void visit_plain_fields(auto& speed, const auto& visit) {
  visit("sample_id", speed.sample_id);
  visit("device", speed.device);
  visit("dtype", speed.dtype);
  visit("threads", speed.threads);
  visit("context_tokens", speed.context_tokens);
  visit("question_tokens", speed.question_tokens);
  visit("new_tokens", speed.new_tokens);
  visit("cache_bytes", speed.cache_bytes);
  visit("peak_cache_bytes", speed.peak_cache_bytes);
  visit("final_cache_bytes", speed.final_cache_bytes);
  visit("full_cache_bytes", speed.full_cache_bytes);
  visit("read_bytes", speed.read_bytes);
  visit("state_bytes", speed.state_bytes);
  visit_peaks(speed, visit);
}

Json seconds_json(const Seconds& seconds) {
  if (seconds.empty()) return {};
  const auto [least, most] = std::ranges::minmax(seconds);
  return {{"median", *median_of(seconds)}, {"min", least}, {"max", most}, {"samples", seconds}};
}

Json to_json(const Speed& speed) {
  Json object = Json::object();
  add_cell_fields(speed.cell, object);
  object["error"] = speed.error.empty() ? Json() : Json(without_folders(speed.error));
  visit_plain_fields(
      speed, [&](const char* name, const auto& field) { object[name] = field_json(field); });
  visit_times(speed,
              [&](const char* name, const Seconds& all) { object[name] = seconds_json(all); });
  object["description"] = speed.description;
  return object;
}

Speed speed_in(const Json& object) {
  Speed speed;
  const auto read = [&](const char* name, auto& field) { read_field(object, name, field); };
  read_cell_fields(speed.cell, read);
  read("error", speed.error);
  speed.description = description_in(member(object, "description"));
  visit_plain_fields(speed, read);
  visit_times(speed, [&](const char* name, Seconds& seconds) {
    if (Json times; read_field(object, name, times)) {
      seconds = required_field<Seconds>(times, "samples");
    }
  });
  return speed;
}

std::string speed_key(CellInfo cell) {
  cell.subtask.clear();
  return cell_key(cell);
}

std::vector<Speed> read_speeds(const std::filesystem::path& file) {
  return read_versioned(file, [](const Json& bench) {
    std::vector<Speed> speeds;
    for (const Json& cell : required_field<std::vector<Json>>(bench, "cells")) {
      Speed& speed = speeds.emplace_back(speed_in(cell));
      if (!speed.description.empty()) continue;
      // In a file of kvbench 0.1, the config is all that describes a cell.
      speed.description = settings_in(member(bench, "config"), member(bench, "provenance"));
    }
    return speeds;
  });
}

// Says why the times do not apply to the study's answers. It is empty if they do.
std::string why_not_shown(const Speed& speed, const Study& study) {
  Description answered = study.settings;
  bool has_sample = speed.sample_id.empty();
  for (const CellResults& cell : study.cells) {
    if (cell_key(cell.info) != cell_key(speed.cell)) continue;
    const auto record = std::ranges::find(cell.scored, Hasher().add(speed.sample_id).value(),
                                          &RecordDigest::sample);
    if (record != cell.scored.end()) answered = description_of(cell, *record, study.settings);
    has_sample |= record != cell.scored.end() || cell.lacks_records() || cell.errors > 0;
  }
  Mismatches found = mismatches(speed.description, answered);
  std::erase_if(found, [](const Mismatch& part) {
    return part.is_of_scoring() || part.key == "evidence" || part.key.ends_with(".samples");
  });
  if (!found.empty()) return "bench and the run differ in " + mismatch_text(found);
  return has_sample
             ? ""
             : fmt::format("bench timed the sample {}, which the run lacks", speed.sample_id);
}

}  // namespace

std::optional<double> median_of(Seconds seconds) {
  if (seconds.empty()) return std::nullopt;
  std::ranges::sort(seconds);
  return (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
}

std::string bench_text(const Json& head, const std::vector<Speed>& speeds) {
  Json versioned = {{"format_version", kResultsFormat}};
  versioned.update(head);
  std::vector<Json> cells(speeds.size());
  std::ranges::transform(speeds, cells.begin(), to_json);
  return text_with_lists(versioned, {{"cells", cells}});
}

std::vector<Speed> with_earlier_speeds(const std::filesystem::path& file,
                                       const std::vector<Speed>& measured) {
  std::vector<Speed> speeds = holds_data(file) ? read_speeds(file) : std::vector<Speed>();
  for (const Speed& speed : measured) {
    std::erase_if(speeds,
                  [&](const Speed& old) { return speed_key(old.cell) == speed_key(speed.cell); });
  }
  speeds.insert(speeds.end(), measured.begin(), measured.end());
  return speeds;
}

Study with_speeds(const std::filesystem::path& folder, Study study) {
  if (std::error_code absent; !std::filesystem::exists(folder / kBenchFile, absent)) return study;
  try {
    std::map<std::string, std::vector<CellResults*>> cells;
    for (CellResults& cell : study.cells) {
      if (cell.run.empty()) cells[speed_key(cell.info)].push_back(&cell);
    }
    for (Speed& speed : read_speeds(folder / kBenchFile)) {
      const auto found = cells.find(speed_key(speed.cell));
      if (found == cells.end()) continue;
      if (const std::string cause = why_not_shown(speed, study); !cause.empty()) {
        add_once(fmt::format("speed is not shown, since {}; run bench again", cause),
                 study.warnings);
        continue;
      }
      const auto shared = std::make_shared<const Speed>(std::move(speed));
      for (CellResults* cell : found->second) cell->speed = shared;
    }
  } catch (const InputError& cause) {
    study.warnings.push_back(fmt::format("speed is not shown: {}", cause.what()));
  }
  return study;
}

bool has_speeds(const Study& study) {
  return std::ranges::any_of(study.cells,
                             [](const CellResults& cell) { return cell.speed != nullptr; });
}

}  // namespace kvbench::results

#include "results/record/record.h"

#include <fmt/format.h>

#include <cmath>

#include "results/record/fields.h"
#include "results/record/json_fields.h"

namespace kvbench::results {
namespace {

Json metrics_json(const Record& record) {
  // A model has hundreds of heads, and in full their numbers would be most of the file.
  constexpr double kLayerPrecision = 1e4;
  Json metrics = Json::object();
  for (const auto& [name, value] : record.metrics) metrics[name] = value;
  for (const auto& [name, values] : record.layer_metrics) {
    Json& list = metrics[name] = Json::array();
    for (const double value : values) {
      list.push_back(std::round(value * kLayerPrecision) / kLayerPrecision);
    }
  }
  return metrics;
}

}  // namespace

void check_format_version(int64_t version) {
  if (version > kResultsFormat) {
    throw InputError("format_version is {}, but this kvbench reads only up to {}; update it",
                     version, kResultsFormat);
  }
  if (version < 1) throw InputError("there is no format_version {}", version);
}

std::string sample_set_key(const CellInfo& cell) {
  return cell.task + '\0' + cell.subtask + '\0' + std::to_string(cell.context_length.value_or(0)) +
         '\0' + cell.protocol + '\0';
}

std::string cell_key(const CellInfo& cell) { return sample_set_key(cell) + cell.cell_id; }

std::string without_file_hashes(std::string call) {
  constexpr size_t kLength = 9;  // of "#1a2b3c4d"
  for (size_t at = call.find('#'); at != std::string::npos; at = call.find('#', at + 1)) {
    if (call.find_first_not_of("0123456789abcdef", at + 1) == at + kLength) call.erase(at, kLength);
  }
  return call;
}

void add_cell_fields(const CellInfo& cell, Json& object) {
  visit_cell_fields(cell,
                    [&](const char* name, const auto& field) { object[name] = field_json(field); });
  object["label"] = cell.shown_label();
}

std::string to_json_line(const Record& record) {
  const std::string error = record.ok() && !has_possible_score(record)
                                ? fmt::format("the score is {}", record.score)
                                : record.error;
  const bool ok = error.empty();
  Json line = {{"format_version", kResultsFormat}};
  add_cell_fields(record.cell, line);
  visit_sample_fields(record,
                      [&](const char* name, const auto& field) { line[name] = field_json(field); });
  if (!record.description.empty()) line["description"] = Json::parse(record.description);
  line["status"] = ok ? "ok" : "error";
  line["error"] = ok ? Json() : Json(error);
  visit_outcome_fields(record, [&](const char* name, const auto& field) {
    line[name] = ok ? field_json(field) : Json();
  });
  line["metrics"] = ok ? metrics_json(record) : Json::object();
  return dump_json(line);
}

}  // namespace kvbench::results

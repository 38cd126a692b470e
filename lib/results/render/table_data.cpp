#include "results/render/table_data.h"

#include <set>

#include "results/format/escape.h"
#include "results/record/json_fields.h"
#include "results/render/findings.h"
#include "results/render/pivot.h"
#include "results/render/speed_table.h"

namespace kvbench::results {
namespace {

void add_flat(const std::optional<Estimate>& estimate, const std::string& name, Json& row) {
  const std::optional<Interval> interval = estimate ? estimate->ci95 : std::nullopt;
  row[name] = estimate ? Json(estimate->mean) : Json();
  row[name + "_low"] = interval ? Json(interval->low) : Json();
  row[name + "_high"] = interval ? Json(interval->high) : Json();
}

Json row_of(const Aggregate& aggregate, const TableOptions& options) {
  const CellInfo& info = aggregate.info();
  const Coords& coords = aggregate.coords;
  const std::string& subtask = coords[kTask].empty() ? coords[kCategory] : coords[kTask];
  Json row = Json::object();
  row["run"] = coords[kRun];
  row["model"] = info.model;
  row["task"] = info.task;
  row["subtask"] = subtask.empty() ? kAverage : subtask;
  row["variant"] = info.variant;
  row["context_length"] = coords[kLength] == kAverage ? Json() : field_json(info.context_length);
  row["protocol"] = info.protocol;
  row["press"] = info.press;
  row["label"] = info.label;
  row["compression_ratio"] = field_json(info.compression_ratio);
  row["token_budget"] = field_json(info.token_budget);
  row["measured_ratio"] = field_json(aggregate.measured_ratio);
  row["cache_bytes"] = field_json(aggregate.cache_bytes);
  row["metric"] = measure_name({&aggregate}, options.metric);
  row["samples"] = aggregate.value ? aggregate.value->samples : 0;
  row["errors"] = aggregate.errors;
  add_flat(aggregate.value, "score", row);
  row["against"] = options.against;
  add_flat(aggregate.delta, "delta", row);
  row["p_holm"] = aggregate.delta ? Json(aggregate.delta->p_value) : Json();
  row["best"] = aggregate.leads;
  row["complete"] = !aggregate.incomplete;
  return row;
}

void add_speed(const Aggregate& aggregate, Json& row) {
  const Speed unmeasured;
  const Speed* const own = speed_of(aggregate);
  const Speed& speed = own == nullptr ? unmeasured : *own;
  visit_times(speed, [&](const char* name, const Seconds& seconds) {
    row[name] = field_json(median_of(seconds));
  });
  visit_peaks(speed, [&](const char* name, const auto& bytes) { row[name] = field_json(bytes); });
}

void add_verdict(const Aggregate& aggregate, Json& row) {
  row["top"] = aggregate.is_top;
  row["held_bytes"] = field_json(aggregate.held.bytes);
  row["held_share"] = field_json(aggregate.held.share);
  row["held_at_end"] = aggregate.size.is_final;
  row["over_budget"] = aggregate.size.is_over_budget;
  row["repeats_baseline"] = aggregate.size.repeats_baseline;
  row["frontier"] = aggregate.is_on_frontier;
}

void add_costs(const Aggregate& aggregate, Json& row) {
  const std::vector<int64_t>& turns = aggregate.cells.front()->turns;
  row["turn"] = turns.size() == 1 ? Json(turns.front()) : Json();
  row["byte_budget"] = field_json(aggregate.info().byte_budget);
  for (const char* column : {"read_bytes", "summed_cache_bytes", "state_bytes", "new_tokens"}) {
    row[column] = field_json(aggregate.mean(column));
  }
  row["loop_share"] = field_json(aggregate.mean(kLoops));
}

Json rows_of(const Study& study, const std::vector<Aggregate>& aggregates,
             const TableOptions& options) {
  std::set<const Aggregate*> on_average;
  std::set<const Aggregate*> with_confidence;
  if (options.max_loss) {
    for (const Tolerance& tolerance : tolerances(aggregates, *options.max_loss)) {
      on_average.insert(tolerance.on_average);
      with_confidence.insert(tolerance.with_confidence);
    }
  }
  const bool shows_speed = has_speeds(study);
  Json rows = Json::array();
  for (const Aggregate& aggregate : aggregates) {
    Json row = row_of(aggregate, options);
    row["run_finished"] = study.complete;
    if (shows_speed) add_speed(aggregate, row);
    if (options.max_loss) {
      row["largest_by_mean"] = on_average.contains(&aggregate);
      row["largest_by_interval"] = with_confidence.contains(&aggregate);
    }
    add_verdict(aggregate, row);
    add_costs(aggregate, row);
    row["params"] = field_json(aggregate.info().params);
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string csv_field(const Json& value) {
  if (value.is_string()) return escape_csv(value.get<std::string>());
  const std::string text = dump_json(value);
  if (value.is_object()) return escape_csv(text);
  return text == "null" ? "" : text;
}

}  // namespace

std::string aggregates_csv(const Study& study, const std::vector<Aggregate>& aggregates,
                           const TableOptions& options) {
  std::string header;
  std::string body;
  for (const Json& row : rows_of(study, aggregates, options)) {
    header.clear();
    for (const auto& [name, value] : row.items()) {
      header += name + ',';
      body += csv_field(value) + ',';
    }
    header.back() = body.back() = '\n';
  }
  return header + body;
}

std::string aggregates_json(const Study& study, const std::vector<Aggregate>& aggregates,
                            const TableOptions& options) {
  Json table = Json::object();
  table["format_version"] = kResultsFormat;
  table["complete"] = study.complete;
  table["warnings"] = study.warnings;
  table["rows"] = rows_of(study, aggregates, options);
  return dump_json(table, 2) + '\n';
}

}  // namespace kvbench::results

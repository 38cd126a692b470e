#pragma once

#include <cmath>

#include "base/errors.h"
#include "base/sizes.h"
#include "results/record/record.h"

// The one list of a record's plain fields, for writing, reading and averaging them.
// `visit` is called with each field's name and a reference to it.
namespace kvbench::results {

void visit_cell_fields(auto& cell, const auto& visit) {
  visit("model", cell.model);
  visit("task", cell.task);
  visit("subtask", cell.subtask);
  visit("variant", cell.variant);
  visit("context_length", cell.context_length);
  visit("protocol", cell.protocol);
  visit("cell_id", cell.cell_id);
  visit("press", cell.press);
  visit("label", cell.label);
  visit("params", cell.params);
  visit("compression_ratio", cell.compression_ratio);
  visit("token_budget", cell.token_budget);
  visit("byte_budget", cell.byte_budget);
  visit("metric", cell.metric);
  visit("higher_is_better", cell.higher_is_better);
}

// `read` assigns a field if the file has it. Throws InputError.
void read_cell_fields(CellInfo& cell, const auto& read) {
  visit_cell_fields(cell, read);
  if (!cell.params.text.empty() && !cell.params.text.starts_with('{')) {
    throw InputError("\"params\" must be an object");
  }
  const std::string& budget = cell.byte_budget.text;
  const bool is_size = budget.starts_with('"') && parse_size(budget.substr(1, budget.size() - 2));
  if (!budget.empty() && !is_size && budget.find_first_of("0123456789") != 0) {
    throw InputError(R"("byte_budget" must be a share such as 0.25, or a size such as "64MiB")");
  }
}

void visit_sample_fields(auto& record, const auto& visit) {
  visit("context_id", record.context_id);
  visit("sample_id", record.sample_id);
  visit("repeat", record.repeat);
  visit("turn", record.turn);
  visit("prompt_hash", record.prompt_hash);
  visit("fingerprint", record.fingerprint);
  visit("build", record.build);
}

// results.json gives the means of these fields.
void visit_size_fields(auto& record, const auto& visit) {
  visit("measured_ratio", record.measured_ratio);
  visit("context_tokens", record.context_tokens);
  visit("truncated_tokens", record.truncated_tokens);
  visit("new_tokens", record.new_tokens);
  visit("cache_bytes", record.cache_bytes);
  visit("peak_cache_bytes", record.peak_cache_bytes);
  visit("final_cache_bytes", record.final_cache_bytes);
  visit("full_cache_bytes", record.full_cache_bytes);
  visit("read_bytes", record.read_bytes);
  visit("summed_cache_bytes", record.summed_cache_bytes);
  visit("state_bytes", record.state_bytes);
}

// These fields are null in the record of an error.
void visit_outcome_fields(auto& record, const auto& visit) {
  visit("prediction", record.prediction);
  visit("answers", record.answers);
  visit("classes", record.classes);
  visit("score", record.score);
  visit("scored_tokens", record.scored_tokens);
  visit("finish_reason", record.finish_reason);
  visit("kept_hash", record.kept_hash);
  visit("warnings", record.warnings);
  visit_size_fields(record, visit);
}

// The writer and the reader share this, so that whatever was written can be read.
inline bool has_possible_score(const Record& record) {
  constexpr double kRounding = 1e-6;
  const bool is_percent = record.cell.higher_is_better && record.cell.metric != kPerplexityMetric;
  return is_percent ? record.score >= -kRounding && record.score <= 100 + kRounding
                    : std::isfinite(record.score);
}

}  // namespace kvbench::results

#include "results/record/study.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "base/hash.h"
#include "results/record/description.h"
#include "results/record/fields.h"
#include "results/record/record_reader.h"

namespace kvbench::results {
namespace {

constexpr double kAbsent = std::numeric_limits<double>::quiet_NaN();

uint64_t hash_id(std::string_view id) { return id.empty() ? 0 : Hasher().add(id).value(); }

// Sums of shares that are multiples of 2^-30 are exact, and so do not depend on their order.
double snap(double share) { return std::rint(share * 0x1p30) * 0x1p-30; }

void store_columns(const Record& record, uint32_t row, CellResults& cell) {
  const auto store = [&](std::string_view name, std::optional<double> value) {
    if (!value) return;
    auto column = cell.columns.find(name);
    if (column == cell.columns.end()) column = cell.columns.try_emplace(std::string(name)).first;
    // A metric cannot take the place of a field of the same name.
    if (column->second.size() > row) return;
    column->second.resize(row, kAbsent);
    column->second.push_back(*value);
  };
  store("score", record.score);
  if (record.scored_tokens > 0) store("scored_tokens", record.scored_tokens);
  visit_size_fields(record, store);
  for (const auto& [name, value] : record.metrics) store(name, value);
}

auto natural_order(const CellInfo& cell) {
  return std::tuple(cell.task, cell.subtask, cell.context_length, cell.protocol,
                    cell.press != kBaselinePress, cell.press != kNoContextPress, cell.label,
                    cell.compression_ratio, cell.token_budget, cell.cell_id);
}

}  // namespace

std::span<const double> CellResults::column(std::string_view name) const {
  const auto found = columns.find(name);
  return found == columns.end() ? std::span<const double>() : found->second;
}

Record CellResults::read(const RecordDigest& digest) const {
  return read_record_at(Descriptor(predictions_file, O_RDONLY), digest.place);
}

double value_in(std::span<const double> column, const RecordDigest& record) {
  return record.row < column.size() ? column[record.row] : kAbsent;
}

void StudyBuilder::add(const Record& record, LinePlace place) {
  PartialCell& partial = partial_cells_[cell_key(record.cell)];
  CellInfo& info = partial.cell.info;
  if (info != record.cell) info = record.cell;
  partial.cell.model_hash = model_part_of(record.fingerprint);
  const auto row = static_cast<uint32_t>(partial.lines.size());
  partial.lines.push_back({
      .context = hash_id(record.context_id.empty() ? record.sample_id : record.context_id),
      .sample = hash_id(record.sample_id),
      .turn = record.turn,
      .repeat = record.repeat,
      .prompt = hash_id(record.prompt_hash),
      .kept = hash_id(record.kept_hash),
      .prediction = hash_id(record.prediction),
      .answers = hash_list(record.answers).value(),
      .description = description_hash(record),
      .place = place,
      .row = row,
      .cut_off = record.finish_reason == "length",
  });
  if (record.ok()) {
    store_columns(record, row, partial.cell);
    tally(record, 1, partial);
  } else {
    partial.errors[row] = fmt::format("{}, as in sample {}", record.error, record.sample_id);
  }
}

// Lists and texts are too large to keep for each record. They are summed at once, and subtracted
// again, with sign -1, if their record turns out to be superseded.
void StudyBuilder::tally(const Record& record, int sign, PartialCell& partial) {
  for (const std::string& warning : record.warnings) partial.cell.warnings[warning] += sign;
  if (!record.build.empty()) partial.cell.builds[record.build] += sign;
  const CellInfo& info = record.cell;
  const std::string run = run_part_of(record.fingerprint);
  partial.runs[(run.empty() ? info.model : run) + '\0' + info.variant + '\0' + info.metric] += sign;
  for (const auto& [name, values] : record.layer_metrics) {
    LayerSums& layers = partial.layers[name];
    layers.sums.resize(std::max(layers.sums.size(), values.size()));
    for (size_t at = 0; at < values.size(); ++at) layers.sums[at] += sign * snap(values[at]);
    layers.lines += sign;
  }
}

void StudyBuilder::keep_last_records(PartialCell& partial) {
  std::vector<RecordDigest>& lines = partial.lines;
  std::ranges::sort(
      lines, {}, [](const RecordDigest& record) { return std::pair(record.answer(), record.row); });
  CellResults& cell = partial.cell;
  cell.scored.reserve(lines.size());
  for (auto record = lines.begin(); record != lines.end(); ++record) {
    const auto next = record + 1;
    const bool counts = next == lines.end() || next->answer() != record->answer();
    if (const auto error = partial.errors.find(record->row); error != partial.errors.end()) {
      if (counts) ++cell.errors_by_turn[record->turn];
      if (counts && (cell.errors++ == 0 || error->second < cell.first_error)) {
        cell.first_error = error->second;
      }
    } else if (counts) {
      cell.scored.push_back(*record);
    } else {
      tally(cell.read(*record), -1, partial);
    }
  }
  std::ranges::sort(cell.scored, {}, &RecordDigest::order);
}

CellResults StudyBuilder::finish(PartialCell partial) const {
  CellResults& cell = partial.cell;
  cell.predictions_file = predictions_file_;
  keep_last_records(partial);
  for (auto* counts : {&cell.warnings, &cell.builds, &partial.runs}) {
    std::erase_if(*counts, [](const auto& counted) { return counted.second == 0; });
  }
  if (partial.runs.size() > 1) {
    cell.warnings["lines of different models, dtypes, seeds, variants or metrics are mixed"] =
        static_cast<int64_t>(cell.scored.size());
  }
  for (const auto& [name, layers] : partial.layers) {
    if (layers.lines == 0) continue;
    std::vector<double>& means = cell.layer_means[name];
    for (const double sum : layers.sums) means.push_back(sum / static_cast<double>(layers.lines));
  }
  return std::move(cell);
}

std::vector<CellResults> StudyBuilder::finish() && {
  std::vector<CellResults> cells;
  cells.reserve(partial_cells_.size());
  for (auto& [key, partial] : partial_cells_) cells.push_back(finish(std::move(partial)));
  std::ranges::sort(cells, {}, [](const CellResults& cell) { return natural_order(cell.info); });
  return cells;
}

}  // namespace kvbench::results

#include "results/analysis/cache_size.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "results/analysis/dimensions.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/record/byte_cap.h"

namespace kvbench::results {
namespace {

// Only a cell with a decode policy records this metric.
constexpr std::string_view kPeakEntries = "peak_head_entries";

// A record that lacks a size has 0 for it.
std::optional<double> size_of(const CellResults* cell, std::string_view column,
                              const CommonSamples& among = CommonSamples()) {
  const std::optional<double> mean = cell == nullptr ? std::nullopt : among.mean(*cell, column);
  return mean > 0 ? mean : std::nullopt;
}

bool evicts_while_decoding(const CellResults& cell) { return !cell.column(kPeakEntries).empty(); }

Coords panel_of(const CellResults& cell) {
  return without(coords_of(cell), {kCategory, kTask, kPress, kRatio});
}

bool answers_add_much(const CellResults* baseline) {
  const std::optional<double> context = size_of(baseline, "cache_bytes");
  return context && size_of(baseline, "final_cache_bytes") > kLikeSize * *context;
}

ByteAmount amount_of(const CellResults& cell, const CellResults* baseline, std::string_view column,
                     const CommonSamples& among) {
  ByteAmount amount{.bytes = size_of(&cell, column, among)};
  const std::optional<double> whole = size_of(baseline, column, among);
  if (amount.bytes && whole) amount.share = *amount.bytes / *whole;
  return amount;
}

bool evicts_nothing(const CellResults& cell) {
  return !cell.info.is_reference() && !evicts_while_decoding(cell) &&
         mean_of(cell, "measured_ratio") == 0;
}

// Only a cell with a reader records the metric read_budget. Without it, the sizes must tell.
bool only_reads_less(const CellResults& cell, const CacheSize& size) {
  return evicts_nothing(cell) && (!cell.column("read_budget").empty() ||
                                  (size.share >= 1 && kLikeSize * size.read.share.value_or(1) < 1));
}

CacheSize measure(const CellResults& cell, const CellResults* baseline, bool is_final,
                  const CommonSamples& among) {
  const std::string_view column = is_final ? "final_cache_bytes" : "cache_bytes";
  CacheSize size{.bytes = size_of(&cell, column, among), .is_final = is_final};
  std::optional<double> whole = is_final ? std::nullopt : size_of(&cell, "full_cache_bytes", among);
  if (!whole) whole = size_of(baseline, column, among);
  if (size.bytes && whole) size.share = *size.bytes / *whole;
  size.read = amount_of(cell, baseline, "read_bytes", among);
  size.summed = amount_of(cell, baseline, "summed_cache_bytes", among);
  size.is_reader = only_reads_less(cell, size);
  return size;
}

// The mean share of a context that the budget lets a head keep.
std::optional<double> allowed_share(const CellResults& cell) {
  const CellInfo& info = cell.info;
  if (info.compression_ratio) return 1 - *info.compression_ratio;
  if (!info.token_budget || !size_of(&cell, "context_tokens")) return std::nullopt;
  const std::span<const double> tokens = cell.column("context_tokens");
  double sum = 0;
  for (const RecordDigest& record : cell.scored) {
    sum += std::min(1.0, static_cast<double>(*info.token_budget) / value_in(tokens, record));
  }
  return sum / static_cast<double>(cell.scored.size());
}

// The context fitted the budget, but the answers outgrew it and no entry was evicted.
bool never_cut_answers(const CellResults& cell) {
  const std::optional<double> peak = mean_of(cell, kPeakEntries);
  const double seen =
      mean_of(cell, "context_tokens").value_or(0) + mean_of(cell, "new_tokens").value_or(0) - 1;
  return cell.info.token_budget && peak >= seen &&
         peak > kLikeSize * static_cast<double>(*cell.info.token_budget);
}

bool fits_by_shrinking(const CellResults& cell) {
  const std::optional<double> allowed = allowed_share(cell);
  const std::optional<double> held = size_of(&cell, "cache_bytes");
  const std::optional<double> full = size_of(&cell, "full_cache_bytes");
  constexpr double kBookkeeping = 0.01;
  return evicts_nothing(cell) && allowed && held && held < full &&
         *held / *full <= *allowed + kBookkeeping;
}

bool is_over_budget(const CellResults& cell, const CacheSize& size) {
  if (const std::optional<ByteCap> cap = byte_cap_of(cell.info)) {
    const std::span<const double> full = cell.column("full_cache_bytes");
    return std::ranges::any_of(cell.scored, [&](const RecordDigest& record) {
      const double limit = std::ceil(cap->bytes_of(value_in(full, record)));
      return limit > 0 && budgeted_bytes(cell, record) > limit;
    });
  }
  const std::optional<double> evicted = mean_of(cell, "measured_ratio");
  const std::optional<double> allowed = allowed_share(cell);
  if (cell.info.is_reference() || size.is_reader || size.shrinks_to_budget || !evicted || !allowed)
    return false;
  if (*evicted <= 0 && never_cut_answers(cell)) return true;
  double kept = 1 - *evicted;
  // Such a press may meet its budget by evicting from the answer in place of the context.
  if (evicts_while_decoding(cell) && *evicted > 0) kept = std::min(kept, size.share.value_or(kept));
  // The tolerance is five points, or less if little is to be kept or little is to be evicted.
  const double tolerance =
      std::min({0.05, std::max(0.01, (kLikeSize - 1) * *allowed), (1 - *allowed) / 2});
  constexpr double kRounding = 1e-9;
  return kept > *allowed + tolerance + kRounding;
}

bool gives_same_answers(const CellResults& cell, const CellResults* baseline) {
  if (baseline == nullptr) return false;
  bool has_text = false;
  bool differs = false;
  for_each_shared_record(cell, *baseline,
                         [&](const RecordDigest& record, const RecordDigest& twin) {
                           has_text |= record.prediction != 0;
                           differs |= record.prediction != twin.prediction;
                         });
  return has_text && !differs;
}

}  // namespace

double budgeted_bytes(const CellResults& cell, const RecordDigest& record) {
  // This metric covers every step. The records of kvbench 0.1 lack it.
  const double bounded = value_in(cell.column("bounded_bytes"), record);
  if (!std::isnan(bounded)) return bounded;
  const double context = value_in(cell.column("cache_bytes"), record);
  if (!evicts_while_decoding(cell)) return context;
  return std::max(context, value_in(cell.column("final_cache_bytes"), record));
}

std::map<const CellResults*, CacheSize> cache_sizes(const std::vector<CellResults>& cells) {
  const std::vector<const CellResults*> baselines = baselines_of(cells);
  const auto row_of = [](const CellResults& cell) {
    return without(coords_of(cell), {kCategory, kTask});
  };
  std::set<Coords> measured_at_end;
  std::set<Coords> seen_to_act;
  std::map<const CellResults*, std::vector<const CellResults*>> by_baseline;
  for (size_t at = 0; at < cells.size(); ++at) {
    const CellResults& cell = cells[at];
    if (baselines[at] != nullptr) by_baseline[baselines[at]].push_back(&cell);
    if (evicts_while_decoding(cell) && answers_add_much(baselines[at])) {
      measured_at_end.insert(panel_of(cell));
    }
    if (cell.info.is_reference() || cell.info.compression_ratio == 0 ||
        size_of(&cell, "cache_bytes") || !gives_same_answers(cell, baselines[at])) {
      seen_to_act.insert(row_of(cell));
    }
  }
  std::map<const CellResults*, CommonSamples> common;
  for (const auto& [baseline, peers] : by_baseline) common.emplace(baseline, peers);
  std::map<const CellResults*, CacheSize> sizes;
  for (size_t at = 0; at < cells.size(); ++at) {
    const CellResults& cell = cells[at];
    const bool is_final = evicts_while_decoding(cell) || measured_at_end.contains(panel_of(cell));
    CacheSize& size = sizes[&cell] = measure(cell, baselines[at], is_final, common[baselines[at]]);
    size.shrinks_to_budget = !size.is_reader && fits_by_shrinking(cell);
    size.is_over_budget = is_over_budget(cell, size);
    size.repeats_baseline = !seen_to_act.contains(row_of(cell));
  }
  return sizes;
}

std::optional<std::string> repetition_warning(const std::vector<CellResults>& cells) {
  constexpr size_t kMostNames = 6;
  std::set<std::string> names;
  for (const auto& [cell, size] : cache_sizes(cells)) {
    if (size.repeats_baseline) names.insert(cell_name(cell->info));
  }
  if (names.empty()) return std::nullopt;
  return "a cell repeats every answer of the baseline, so its press may have evicted nothing: " +
         listed({names.begin(), names.end()}, kMostNames);
}

}  // namespace kvbench::results

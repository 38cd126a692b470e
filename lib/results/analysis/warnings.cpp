#include "results/analysis/warnings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "results/analysis/cache_size.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/format/escape.h"
#include "results/format/ordered_map.h"
#include "results/record/missing_answers.h"

namespace kvbench::results {
namespace {

constexpr double kRatioTolerance = 0.05;
constexpr double kManyCutOff = 0.25;
constexpr double kLowestBaseline = 10;
constexpr double kLeastGainOverGuessing = 5;
constexpr size_t kMostNames = 6;
constexpr size_t kMostWarnings = 100;
constexpr size_t kLongestQuote = 400;

// The results of one cell on all sample sets.
using CellSets = std::vector<const CellResults*>;

// Gathers the cells or tasks that each complaint applies to, so that it is printed once.
class Warnings {
 public:
  void add(const std::string& complaint, const std::string& subject) {
    subjects_[complaint].push_back(subject);
  }

  void add(const std::string& complaint, const CellSets& group, int64_t records) {
    if (records == 0) return;
    int64_t all = 0;
    for (const CellResults* cell : group) all += std::ssize(cell->scored) + cell->errors;
    add(complaint, fmt::format("{} ({} of {})", cell_name(group.front()->info), records, all));
  }

  [[nodiscard]] std::vector<std::string> sentences() const {
    std::vector<std::string> sentences;
    for (const auto& [complaint, subjects] : subjects_) {
      if (sentences.size() == kMostWarnings) {
        sentences.push_back(fmt::format("{} more are not shown", subjects_.size() - kMostWarnings));
        break;
      }
      sentences.push_back(abbreviated(complaint, kLongestQuote) + ": " +
                          listed(subjects, kMostNames));
    }
    return sentences;
  }

 private:
  OrderedMap<std::string, std::vector<std::string>> subjects_;
};

int64_t count_records(const CellSets& group,
                      bool (*matches)(const CellResults&, const RecordDigest&)) {
  int64_t count = 0;
  for (const CellResults* cell : group) {
    for (const RecordDigest& record : cell->scored) count += matches(*cell, record) ? 1 : 0;
  }
  return count;
}

// An answer that has all its points lost nothing by being cut.
bool was_cut_off(const CellResults& cell, const RecordDigest& record) {
  return record.cut_off && value_in(cell.column(kScore), record) < 100;
}

bool was_truncated(const CellResults& cell, const RecordDigest& record) {
  return value_in(cell.column("truncated_tokens"), record) > 0;
}

void check_records(const CellSets& group, Warnings& warnings) {
  std::map<std::string, int64_t> complaints;
  for (const CellResults* cell : group) {
    complaints["failed, and left out of the scores (" + cell->first_error + ")"] += cell->errors;
    for (const auto& [warning, records] : cell->warnings) complaints[warning] += records;
  }
  int64_t all = 0;
  for (const CellResults* cell : group) all += std::ssize(cell->scored);
  for (const auto& [complaint, records] : complaints) {
    if (is_worth_reporting(complaint, records, all)) warnings.add(complaint, group, records);
  }
}

// Under a press, a wrong answer often just rambles on. So only the uncompressed answers can show
// that max_new_tokens is too low.
void check_answer_limit(const CellResults& baseline, Warnings& warnings) {
  const int64_t cut_off = count_records({&baseline}, was_cut_off);
  const size_t all = baseline.scored.size();
  if (static_cast<double>(cut_off) <= kManyCutOff * static_cast<double>(all)) return;
  warnings.add(
      "max_new_tokens may be too low, as it cut off many answers of none before they were right",
      fmt::format("{} ({} of {})", sample_set_name(baseline.info), cut_off, all));
}

void check_budget(const CellSets& group, const std::map<const CellResults*, CacheSize>& sizes,
                  Warnings& warnings) {
  const CellInfo& info = group.front()->info;
  if (info.is_reference()) return;
  const double asked = info.compression_ratio.value_or(0);
  double farthest = asked;
  for (const CellResults* cell : group) {
    if (sizes.at(cell).is_reader || sizes.at(cell).shrinks_to_budget) continue;
    const double measured = mean_of(*cell, "measured_ratio").value_or(asked);
    if (std::abs(measured - asked) > std::abs(farthest - asked)) farthest = measured;
  }
  const auto is_over = [&](const CellResults* cell) { return sizes.at(cell).is_over_budget; };
  if (info.compression_ratio && std::abs(farthest - asked) > kRatioTolerance) {
    warnings.add("the measured ratio is far from the requested one",
                 fmt::format("{} ({:.2f})", cell_name(info), farthest));
  } else if (std::ranges::any_of(group, is_over)) {
    warnings.add("more was kept than the budget allows", cell_name(info));
  }
}

// Hashes all the kept sets of a cell. Gives nothing if one is unknown or if nothing was evicted.
std::optional<uint64_t> kept_signature(const CellSets& group) {
  uint64_t signature = 0;
  bool evicts = false;
  for (const CellResults* cell : group) {
    evicts |= mean_of(*cell, "measured_ratio").value_or(0) > 0;
    for (const RecordDigest& record : cell->scored) {
      if (record.kept == 0) return std::nullopt;
      signature += Hasher().add(record.sample).add(record.kept).value();
    }
  }
  return evicts && !group.front()->info.is_reference() ? std::optional(signature) : std::nullopt;
}

void check_twins(const OrderedMap<std::string, CellSets>& groups, Warnings& warnings) {
  std::map<uint64_t, const CellInfo*> first_with;
  for (const auto& [id, group] : groups) {
    const std::optional<uint64_t> signature = kept_signature(group);
    if (!signature) continue;
    const CellInfo& info = group.front()->info;
    const CellInfo& first = *first_with.emplace(*signature, &info).first->second;
    // A byte budget may well come to the same count as another budget of the same press.
    const bool is_expected =
        first.press == info.press && (first.has_byte_budget() || info.has_byte_budget());
    if (&first == &info || is_expected) continue;
    warnings.add("two cells keep identical sets of every context",
                 cell_name(first) + " = " + cell_name(info));
  }
}

void check_against_baseline(const CellResults& cell, const CellResults& baseline,
                            Warnings& warnings) {
  const std::string samples = sample_set_name(cell.info);
  if (overlap_of(cell, baseline).other_prompt > 0) {
    warnings.add("the prompts are not those of none, so the two are not paired",
                 fmt::format("{} ({})", cell_name(cell.info), samples));
  }
  if (!cell.info.is_reference() || scale_of(cell.info, kScore) != Scale::kPercent) return;
  const std::optional<double> score = mean_of(cell, kScore);
  const std::optional<double> uncompressed = mean_of(baseline, kScore);
  if (!score || !uncompressed) return;
  if (&cell == &baseline) {
    if (*score < kLowestBaseline) {
      warnings.add("the baseline is too low to compare presses on",
                   fmt::format("{} ({:.1f})", samples, *score));
    }
  } else if (*uncompressed >= kLowestBaseline && *uncompressed - *score < kLeastGainOverGuessing) {
    warnings.add("the baseline is hardly above no_context, so presses cannot be compared on it",
                 fmt::format("{} ({:.1f} and {:.1f})", samples, *uncompressed, *score));
  }
}

// Every cell sees the same contexts, so each task is named once.
void check_truncation(const std::vector<CellResults>& cells, Warnings& warnings) {
  OrderedMap<std::string, std::pair<int64_t, size_t>> worst;
  for (const CellResults& cell : cells) {
    auto& counts = worst[sample_set_name(cell.info)];
    counts = std::max(counts, {count_records({&cell}, was_truncated), cell.scored.size()});
  }
  for (const auto& [name, counts] : worst) {
    if (counts.first == 0) continue;
    warnings.add("contexts were truncated",
                 fmt::format("{} ({} of {})", name, counts.first, counts.second));
  }
}

}  // namespace

std::vector<std::string> warnings_about(const std::vector<CellResults>& cells) {
  OrderedMap<std::string, CellSets> groups;
  for (const CellResults& cell : cells) groups[cell.info.cell_id].push_back(&cell);
  Warnings warnings;
  const std::vector<const CellResults*> baselines = baselines_of(cells);
  for (size_t at = 0; at < cells.size(); ++at) {
    if (baselines[at] != nullptr) check_against_baseline(cells[at], *baselines[at], warnings);
    if (baselines[at] == &cells[at]) check_answer_limit(cells[at], warnings);
  }
  check_truncation(cells, warnings);
  check_twins(groups, warnings);
  const auto sizes = cache_sizes(cells);
  for (const auto& [id, group] : groups) {
    check_budget(group, sizes, warnings);
    check_records(group, warnings);
  }
  return warnings.sentences();
}

}  // namespace kvbench::results

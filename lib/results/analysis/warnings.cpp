#include "results/analysis/warnings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "results/analysis/cache_size.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/format/escape.h"
#include "results/format/groups.h"
#include "results/record/missing_answers.h"

namespace kvbench::results {
namespace {

constexpr double kRatioTolerance = 0.05;
constexpr double kManyCutOff = 0.25;
constexpr double kLowestBaseline = 10;
constexpr double kLeastGainOverGuessing = 5;
constexpr size_t kMostNames = 6;
constexpr size_t kMostAlarms = 100;
constexpr size_t kLongestQuote = 400;

// A press and budget over all tasks.
using Group = std::vector<const CellResults*>;

// Gathers the subjects of each complaint, so that it is made once.
class Alarms {
 public:
  void raise(const std::string& complaint, const std::string& subject) {
    subjects_[complaint].push_back(subject);
  }

  void raise(const std::string& complaint, const Group& group, int64_t lines) {
    if (lines == 0) return;
    int64_t all = 0;
    for (const CellResults* cell : group) all += std::ssize(cell->scored) + cell->errors;
    raise(complaint, fmt::format("{} ({} of {})", cell_name(group.front()->info), lines, all));
  }

  [[nodiscard]] std::vector<std::string> sentences() const {
    std::vector<std::string> sentences;
    for (const auto& [complaint, subjects] : subjects_) {
      if (sentences.size() == kMostAlarms) {
        sentences.push_back(fmt::format("{} more are not shown", subjects_.size() - kMostAlarms));
        break;
      }
      sentences.push_back(abbreviated(complaint, kLongestQuote) + ": " +
                          listed(subjects, kMostNames));
    }
    return sentences;
  }

 private:
  Groups<std::string, std::vector<std::string>> subjects_;
};

int64_t count_lines(const Group& group, bool (*matches)(const CellResults&, const Observation&)) {
  int64_t count = 0;
  for (const CellResults* cell : group) {
    for (const Observation& line : cell->scored) count += matches(*cell, line) ? 1 : 0;
  }
  return count;
}

// An answer that has all its points lost nothing by being cut.
bool was_cut_off(const CellResults& cell, const Observation& line) {
  return line.cut_off && value_in(cell.column(kScore), line) < 100;
}

bool was_truncated(const CellResults& cell, const Observation& line) {
  return value_in(cell.column("truncated_tokens"), line) > 0;
}

void check_lines(const Group& group, Alarms& alarms) {
  std::map<std::string, int64_t> complaints;
  for (const CellResults* cell : group) {
    complaints["failed, and left out of the scores (" + cell->first_error + ")"] += cell->errors;
    for (const auto& [warning, lines] : cell->warnings) complaints[warning] += lines;
  }
  int64_t all = 0;
  for (const CellResults* cell : group) all += std::ssize(cell->scored);
  for (const auto& [complaint, lines] : complaints) {
    if (is_worth_reporting(complaint, lines, all)) alarms.raise(complaint, group, lines);
  }
}

// Under a press, a wrong answer often just rambles on. The uncompressed ones show the limit's
// fault.
void check_answer_limit(const CellResults& baseline, Alarms& alarms) {
  const int64_t cut_off = count_lines({&baseline}, was_cut_off);
  const size_t all = baseline.scored.size();
  if (static_cast<double>(cut_off) <= kManyCutOff * static_cast<double>(all)) return;
  alarms.raise(
      "max_new_tokens may be too low, as it cut off many answers of none before they were right",
      fmt::format("{} ({} of {})", sample_set_name(baseline.info), cut_off, all));
}

void check_budget(const Group& group, const std::map<const CellResults*, CacheSize>& sizes,
                  Alarms& alarms) {
  const CellInfo& info = group.front()->info;
  if (info.is_reference()) return;
  const double asked = info.compression_ratio.value_or(0);
  double farthest = asked;
  for (const CellResults* cell : group) {
    const double measured = mean_of(*cell, "measured_ratio").value_or(asked);
    if (std::abs(measured - asked) > std::abs(farthest - asked)) farthest = measured;
  }
  const auto is_over = [&](const CellResults* cell) { return sizes.at(cell).is_over_budget; };
  if (info.compression_ratio && std::abs(farthest - asked) > kRatioTolerance) {
    alarms.raise("the measured ratio is far from the requested one",
                 fmt::format("{} ({:.2f})", cell_name(info), farthest));
  } else if (std::ranges::any_of(group, is_over)) {
    alarms.raise("more was kept than the budget allows", cell_name(info));
  }
}

// A hash of all kept sets, if they are known and any is less than the whole context.
std::optional<uint64_t> kept_signature(const Group& group) {
  uint64_t signature = 0;
  bool evicts = false;
  for (const CellResults* cell : group) {
    evicts |= mean_of(*cell, "measured_ratio").value_or(0) > 0;
    for (const Observation& line : cell->scored) {
      if (line.kept == 0) return std::nullopt;
      signature += Hasher().add(line.sample).add(line.kept).value();
    }
  }
  return evicts && !group.front()->info.is_reference() ? std::optional(signature) : std::nullopt;
}

void check_twins(const Groups<std::string, Group>& groups, Alarms& alarms) {
  std::map<uint64_t, std::string> first_with;
  for (const auto& [id, group] : groups) {
    const std::optional<uint64_t> signature = kept_signature(group);
    if (!signature) continue;
    const std::string name = cell_name(group.front()->info);
    if (const auto [first, is_new] = first_with.emplace(*signature, name); !is_new) {
      alarms.raise("two cells keep identical sets of every context", first->second + " = " + name);
    }
  }
}

void check_against_baseline(const CellResults& cell, const CellResults& baseline, Alarms& alarms) {
  const std::string samples = sample_set_name(cell.info);
  if (overlap_of(cell, baseline).other_prompt > 0) {
    alarms.raise("the prompts are not those of none, so the two are not paired",
                 fmt::format("{} ({})", cell_name(cell.info), samples));
  }
  if (!cell.info.is_reference() || scale_of(cell.info, kScore) != Scale::kPercent) return;
  const std::optional<double> score = mean_of(cell, kScore);
  const std::optional<double> uncompressed = mean_of(baseline, kScore);
  if (!score || !uncompressed) return;
  if (&cell == &baseline) {
    if (*score < kLowestBaseline) {
      alarms.raise("the baseline is too low to compare presses on",
                   fmt::format("{} ({:.1f})", samples, *score));
    }
  } else if (*uncompressed >= kLowestBaseline && *uncompressed - *score < kLeastGainOverGuessing) {
    alarms.raise("the baseline is hardly above no_context, so presses cannot be compared on it",
                 fmt::format("{} ({:.1f} and {:.1f})", samples, *uncompressed, *score));
  }
}

// Every cell sees the same contexts, so each task is named once.
void check_truncation(const std::vector<CellResults>& cells, Alarms& alarms) {
  Groups<std::string, std::pair<int64_t, size_t>> worst;
  for (const CellResults& cell : cells) {
    auto& counts = worst[sample_set_name(cell.info)];
    counts = std::max(counts, {count_lines({&cell}, was_truncated), cell.scored.size()});
  }
  for (const auto& [name, counts] : worst) {
    if (counts.first == 0) continue;
    alarms.raise("contexts were truncated",
                 fmt::format("{} ({} of {})", name, counts.first, counts.second));
  }
}

}  // namespace

std::vector<std::string> alarms_of(const std::vector<CellResults>& cells) {
  Groups<std::string, Group> groups;
  for (const CellResults& cell : cells) groups[cell.info.cell_id].push_back(&cell);
  Alarms alarms;
  const std::vector<const CellResults*> baselines = baselines_of(cells);
  for (size_t at = 0; at < cells.size(); ++at) {
    if (baselines[at] != nullptr) check_against_baseline(cells[at], *baselines[at], alarms);
    if (baselines[at] == &cells[at]) check_answer_limit(cells[at], alarms);
  }
  check_truncation(cells, alarms);
  check_twins(groups, alarms);
  const auto sizes = cache_sizes(cells);
  for (const auto& [id, group] : groups) {
    check_budget(group, sizes, alarms);
    check_lines(group, alarms);
  }
  return alarms.sentences();
}

}  // namespace kvbench::results

#include "results/analysis/contenders.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "results/analysis/cache_size.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

using Baselines = std::map<std::string, const CellResults*>;  // by sample_set_key

using SamplesBySet = std::map<std::string, CommonSamples>;  // likewise

double largest_in(const CellResults& cell, std::string_view name,
                  const CommonSamples& among = CommonSamples()) {
  const std::span<const double> column = cell.column(name);
  double largest = 0;
  for (const RecordDigest& record : cell.scored) {
    if (among.has(record)) largest = std::max(largest, value_in(column, record));
  }
  return largest;
}

SamplesBySet common_samples_of(const std::vector<const CellResults*>& cells) {
  std::map<std::string, std::vector<const CellResults*>> by_set;
  for (const CellResults* cell : cells) by_set[sample_set_key(cell->info)].push_back(cell);
  SamplesBySet common;
  for (const auto& [key, peers] : by_set) common.emplace(key, peers);
  return common;
}

// Then most of the cache is the answer, and a cap on the context alone would say nothing.
bool has_long_answers(const Baselines& baselines) {
  return std::ranges::any_of(baselines, [](const auto& entry) {
    const std::optional<double> context = mean_of(*entry.second, "context_tokens");
    return context > 0 && mean_of(*entry.second, "new_tokens") > context;
  });
}

void measure_contender(const Baselines& baselines, const SamplesBySet& common, bool counts_answers,
                       Contender& contender) {
  for (const CellResults* cell : contender.cells) {
    contender.final_bytes = std::max(contender.final_bytes, largest_in(*cell, "final_cache_bytes"));
    const CommonSamples& among = common.at(sample_set_key(cell->info));
    const auto baseline = baselines.find(sample_set_key(cell->info));
    const double uncompressed =
        baseline == baselines.end()
            ? 0
            : largest_in(*baseline->second, counts_answers ? "final_cache_bytes" : "cache_bytes",
                         among);
    const std::span<const double> full = cell->column("full_cache_bytes");
    const std::span<const double> at_start = cell->column("cache_bytes");
    const std::span<const double> at_end = cell->column("final_cache_bytes");
    for (const RecordDigest& record : cell->scored) {
      double bytes = budgeted_bytes(*cell, record);
      if (counts_answers) {
        bytes = std::fmax(bytes, std::fmax(value_in(at_start, record), value_in(at_end, record)));
      }
      contender.bytes = std::max(contender.bytes, bytes);
      if (among.has(record)) contender.common_bytes = std::max(contender.common_bytes, bytes);
      double whole = counts_answers ? 0 : value_in(full, record);
      if (!(whole > 0) && among.has(record)) whole = uncompressed;
      if (whole > 0) contender.share = std::max(contender.share.value_or(0), bytes / whole);
    }
  }
}

struct Coverage {
  int64_t answers = 0;
  int64_t sample_sets = 0;
  int64_t errors = 0;
  bool has_stopped = false;
  bool lacks_records = false;
};

Coverage coverage_of(const Contender& contender) {
  Coverage coverage;
  for (const CellResults* cell : contender.cells) {
    coverage.answers += std::ssize(cell->scored);
    coverage.sample_sets += cell->scored.empty() ? 0 : 1;
    coverage.errors += cell->errors;
    coverage.has_stopped |= cell->stopped_after > 0;
    coverage.lacks_records |= cell->lacks_records();
  }
  return coverage;
}

// An answer that fails in every cell counts against none of them. The text is empty if the cell can
// take part.
std::string why_left_out(const Contender& contender, const Coverage& fullest) {
  const Coverage own = coverage_of(contender);
  if (own.errors > fullest.errors) return counted(own.errors, "answer") + " failed";
  if (own.answers == 0) return "it has no answers";
  if (own.sample_sets < fullest.sample_sets) return "it lacks a task or a length";
  if (2 * own.answers < fullest.answers && (!own.has_stopped || own.lacks_records)) {
    return fmt::format("it has only {} of {}", own.answers, counted(fullest.answers, "answer"));
  }
  return contender.common_bytes > 0 ? "" : "its records have no bytes";
}

// Each benchmark has the same weight, which its subtasks and lengths share equally. `stopped` gets
// the names of the strata on which the cell stopped.
std::vector<Stratum> strata_of(const Contender& contender, std::set<std::string>& stopped) {
  std::map<std::string, double> siblings;
  for (const CellResults* cell : contender.cells)
    siblings[cell->info.task] += cell->scored.empty() ? 0 : 1;
  std::vector<Stratum> strata;
  for (const CellResults* cell : contender.cells) {
    if (cell->scored.empty()) continue;
    Stratum& stratum = strata.emplace_back(stratum_of(*cell, kScore));
    stratum.name += '\0' + cell->info.task;
    stratum.share = 1 / siblings[cell->info.task];
    if (cell->stopped_after > 0) stopped.insert(stratum.name);
  }
  return strata;
}

}  // namespace

std::vector<Contender> gather_contenders(const std::vector<const CellResults*>& cells,
                                         Recommendation& outcome) {
  OrderedMap<std::string, std::vector<const CellResults*>> by_id;
  Baselines baselines;
  for (const CellResults* cell : cells) {
    if (cell->info.press != kNoContextPress) by_id[cell->info.cell_id].push_back(cell);
    if (cell->info.press == kBaselinePress) baselines[sample_set_key(cell->info)] = cell;
    outcome.state_bytes = std::max(outcome.state_bytes, largest_in(*cell, "state_bytes"));
  }
  outcome.goal.counts_answers |= has_long_answers(baselines);
  std::vector<Contender> contenders;
  Coverage fullest;
  const SamplesBySet common = common_samples_of(cells);
  for (const auto& [id, own] : by_id) {
    Contender& contender = contenders.emplace_back(Contender{.cells = own});
    measure_contender(baselines, common, outcome.goal.counts_answers, contender);
    const Coverage coverage = coverage_of(contender);
    if (coverage.answers > fullest.answers) fullest = coverage;
  }
  std::vector<Contender> kept;
  for (Contender& contender : contenders) {
    if (const std::string reason = why_left_out(contender, fullest); !reason.empty()) {
      outcome.left_out.push_back({contender.info().cell_id, reason});
    } else {
      kept.push_back(std::move(contender));
    }
  }
  return kept;
}

bool score_on_common_samples(Scale scale, std::vector<Contender>& contenders) {
  std::map<std::string, std::map<std::pair<uint64_t, int64_t>, size_t>> answered;  // by stratum
  std::map<std::string, size_t> excused;  // how many contenders stopped on each stratum
  for (Contender& contender : contenders) {
    std::set<std::string> stopped;
    contender.strata = strata_of(contender, stopped);
    for (const Stratum& stratum : contender.strata) {
      if (stopped.contains(stratum.name)) {
        ++excused[stratum.name];
        continue;
      }
      auto& counts = answered[stratum.name];
      for (const Measurement& one : stratum.samples) ++counts[{one.sample, one.turn}];
    }
  }
  for (Contender& contender : contenders) {
    for (Stratum& stratum : contender.strata) {
      auto& counts = answered[stratum.name];
      const size_t needed = contenders.size() - excused[stratum.name];
      std::erase_if(stratum.samples, [&](const Measurement& one) {
        return counts[{one.sample, one.turn}] < needed;
      });
    }
    const std::optional<Estimate> score = estimate(contender.strata, scale);
    if (!score) return false;
    contender.score = *score;
  }
  return !contenders.empty();
}

}  // namespace kvbench::results

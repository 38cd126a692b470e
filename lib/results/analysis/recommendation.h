#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "results/analysis/dimensions.h"
#include "results/analysis/statistics.h"
#include "results/record/byte_cap.h"

// Chooses the cell to deploy. docs/recommend.md gives the method.
namespace kvbench::results {

// It has either a cap or a loss.
struct Goal {
  std::optional<ByteCap> max_bytes{};
  std::optional<double> max_loss{};
  bool counts_answers = false;  // Sizes include the questions and answers, however short they are.
};

// One cell, on all the sample sets that a recommendation averages.
struct Contender {
  std::vector<const CellResults*> cells;
  // These three are the largest on any sample. The share is of the uncompressed cache.
  double bytes = 0;
  std::optional<double> share{};
  double final_bytes = 0;
  double common_bytes = 0;  // The largest on the CommonSamples, by which contenders are ordered.

  // All that follows is judged on the samples that every contender has answered, or stopped before.
  std::vector<Stratum> strata{};
  Estimate score{};
  std::optional<Difference> delta{};  // from the baseline
  bool is_surely_within_loss = false;
  // What it would take to settle its standing. It is empty if that cannot be estimated.
  std::optional<int64_t> more_samples = 0;

  [[nodiscard]] const CellInfo& info() const { return cells.front()->info; }
};

struct LeftOutCell {
  std::string cell_id;
  std::string reason;
};

struct Recommendation {
  Goal goal;     // Its counts_answers is also set if the answers are longer than the contexts.
  Coords scope;  // with all the names that are averaged over
  Scale scale = Scale::kPercent;
  bool is_unfinished = false;
  double state_bytes = 0;

  int64_t compared = 0;  // cells
  std::optional<Contender> best{};
  std::vector<Contender> tied{};  // the truly best may be any of these too
  // The most that any of them needs. It is 0 if none is tied.
  std::optional<int64_t> more_samples = 0;
  std::optional<Contender> smallest{};  // only if no cell fits the cap
  std::vector<LeftOutCell> left_out{};
};

// Subtasks, lengths and benchmarks are averaged. Each run, model and protocol gets a recommendation
// of its own, and so does a benchmark whose score is no percentage. They point into the study.
std::vector<Recommendation> recommend(const Study& study, const Goal& goal);

// Recommends under each byte budget that a cell has, from the largest to the smallest.
std::vector<Recommendation> recommend_for_budgets(const Study& study);

}  // namespace kvbench::results

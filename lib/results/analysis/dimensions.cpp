#include "results/analysis/dimensions.h"

#include <algorithm>
#include <tuple>

#include "results/analysis/display.h"
#include "results/analysis/summary.h"

namespace kvbench::results {
namespace {

// The grouping of Bai et al., arXiv 2308.14508, table 1.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kLongBenchCategories{{
    {"single-doc QA", " narrativeqa qasper multifieldqa_en multifieldqa_zh "},
    {"multi-doc QA", " hotpotqa 2wikimqa musique dureader "},
    {"summarization", " gov_report qmsum multi_news vcsum "},
    {"few-shot", " trec triviaqa samsum lsht "},
    {"synthetic", " passage_count passage_retrieval_en passage_retrieval_zh "},
    {"code", " lcc repobench-p "},
}};

std::string category_of(const CellInfo& cell) {
  if (!cell.task.starts_with("longbench")) return cell.subtask;
  std::string subtask = cell.subtask;
  if (subtask.ends_with("_e")) subtask.resize(subtask.size() - 2);
  for (const auto& [category, subtasks] : kLongBenchCategories) {
    if (subtasks.find(' ' + subtask + ' ') != std::string_view::npos) return std::string(category);
  }
  return cell.subtask;
}

// Scores on different scales must never meet in an average.
std::string benchmark_of(const CellInfo& cell) {
  std::string name = cell.task;
  if (scale_of(cell, kScore) != Scale::kPercent && cell.metric != cell.task) {
    name += ' ' + cell.metric;
  }
  return cell.variant.empty() ? name : name + " (" + cell.variant + " variant)";
}

auto budget_order(const CellResults* cell) {
  const CellInfo& info = cell->info;
  return std::tuple(!info.is_reference(), !info.compression_ratio, !info.token_budget,
                    info.compression_ratio, -info.token_budget.value_or(0));
}

}  // namespace

Coords coords_of(const CellResults& cell) {
  const CellInfo& info = cell.info;
  const int64_t length = info.context_length.value_or(0);
  return {cell.run,           info.model,
          benchmark_of(info), length > 0 ? counted(length, "token") : "",
          info.protocol,      category_of(info),
          info.subtask,       info.label,
          budget_name(info)};
}

Coords without(Coords coords, const std::vector<Dimension>& dimensions) {
  for (const Dimension dimension : dimensions) coords[dimension].clear();
  return coords;
}

std::string spelled_budget(const std::string& name) {
  return name.empty() || name.find(' ') != std::string::npos ? name : "ratio " + name;
}

std::string coords_name(const Coords& coords) {
  std::vector<std::string> names(coords.begin(), coords.end());
  if (!coords[kTask].empty()) names[kCategory].clear();
  names[kRatio] = spelled_budget(coords[kRatio]);
  std::erase(names, "");
  return listed(names, names.size());
}

CoordOrder::CoordOrder(const std::vector<CellResults>& cells) {
  const auto note = [&](size_t dimension, const std::string& name) {
    ranks_.at(dimension).try_emplace(name, ranks_.at(dimension).size());
  };
  std::vector<const CellResults*> by_budget;
  by_budget.reserve(cells.size());
  for (const CellResults& cell : cells) by_budget.push_back(&cell);
  std::ranges::stable_sort(by_budget, {}, budget_order);
  for (const CellResults* cell : by_budget) {
    note(kRatio, budget_name(cell->info));
    if (cell->info.press == kBaselinePress) note(kPress, cell->info.label);
  }
  for (const CellResults* cell : by_budget) {
    if (cell->info.is_reference()) note(kPress, cell->info.label);
  }
  for (const CellResults& cell : cells) {
    const Coords coords = coords_of(cell);
    for (size_t dimension = 0; dimension < kDimensions; ++dimension) {
      note(dimension, coords[dimension]);
    }
  }
}

size_t CoordOrder::rank(Dimension dimension, const std::string& name) const {
  const std::map<std::string, size_t>& ranks = ranks_.at(dimension);
  const auto found = ranks.find(name);
  return found == ranks.end() ? ranks.size() : found->second;
}

}  // namespace kvbench::results

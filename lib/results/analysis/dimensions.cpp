#include "results/analysis/dimensions.h"

#include <algorithm>
#include <set>
#include <tuple>

#include <fmt/ranges.h>
#include "base/lists.h"
#include "results/analysis/display.h"
#include "results/analysis/summary.h"
#include "results/record/byte_cap.h"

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

// The grouping of Li et al., arXiv 2412.10319.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kScBenchCategories{{
    {"string retrieval", " kv prefix_suffix vt "},
    {"semantic retrieval", " repoqa qa_eng qa_chn choice_eng "},
    {"global", " many_shot mf summary "},
    {"multi-tasking", " summary_with_needles repoqa_and_kv "},
}};

std::string category_of(const CellInfo& cell) {
  std::string subtask = cell.subtask;
  if (subtask.ends_with("_e")) subtask.resize(subtask.size() - 2);
  const auto among = [&](const auto& categories) {
    for (const auto& [category, subtasks] : categories) {
      if (subtasks.find(' ' + subtask + ' ') != std::string_view::npos)
        return std::string(category);
    }
    return cell.subtask;
  };
  if (cell.task == "scbench") return among(kScBenchCategories);
  return cell.task.starts_with("longbench") ? among(kLongBenchCategories) : cell.subtask;
}

// Scores on different scales must never meet in an average.
std::string benchmark_of(const CellInfo& cell, const std::string& data_title) {
  if (!data_title.empty() && cell.variant == "official") return data_title;
  std::string name = data_title.empty() ? cell.task : data_title;
  if (scale_of(cell, kScore) != Scale::kPercent && cell.metric != cell.task) {
    name += ' ' + cell.metric;
  }
  return cell.variant.empty() ? name : name + " (" + cell.variant + " variant)";
}

auto budget_order(const CellResults* cell) {
  const CellInfo& info = cell->info;
  const ByteCap cap = byte_cap_of(info).value_or(ByteCap{});
  return std::tuple(!info.is_reference(), !info.compression_ratio, !info.token_budget,
                    info.compression_ratio, -info.token_budget.value_or(0), -cap.share, -cap.bytes);
}

std::string turns_name(const std::vector<int64_t>& turns) {
  if (turns.empty()) return "";
  return fmt::format("turn{} {}", turns.size() == 1 ? "" : "s", fmt::join(turns, " + "));
}

}  // namespace

void title_user_data(std::vector<CellResults>& cells) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> files;
  for (const CellResults& cell : cells) {
    if (!cell.data_file.empty()) add_once(cell.data_file, files);
  }
  std::string title = files.size() <= kMostNamed ? fmt::format("{}", fmt::join(files, " + "))
                                                 : listed(files, kMostNamed - 1);
  // A file that is named like another task must not be averaged with it.
  const auto is_taken = [&](const CellResults& cell) {
    return cell.data_file.empty() && title.starts_with(cell.info.task);
  };
  if (std::ranges::any_of(cells, is_taken)) title += fmt::format(" ({})", kUserDataTask);
  for (CellResults& cell : cells) {
    if (!cell.data_file.empty()) cell.data_title = title;
  }
}

Coords coords_of(const CellResults& cell) {
  const CellInfo& info = cell.info;
  const int64_t length = info.context_length.value_or(0);
  return {cell.run,
          info.model,
          benchmark_of(info, cell.data_title),
          length > 0 ? counted(length, "token") : "",
          info.protocol,
          category_of(info),
          info.subtask,
          turns_name(cell.turns),
          info.label,
          budget_name(info)};
}

Coords without(Coords coords, const std::vector<Dimension>& dimensions) {
  for (const Dimension dimension : dimensions) coords[dimension].clear();
  return coords;
}

std::string spelled_budget(const std::string& name) {
  return name.empty() || name.find_first_of(" B") != std::string::npos ? name : "ratio " + name;
}

std::string coords_name(const Coords& coords) {
  std::vector<std::string> names(coords.begin(), coords.end());
  if (!coords[kTask].empty()) names[kCategory].clear();
  names[kRatio] = spelled_budget(coords[kRatio]);
  std::erase(names, "");
  return listed(names, names.size());
}

CoordOrder::CoordOrder(const std::vector<CellResults>& cells) {
  std::vector<const CellResults*> by_budget;
  by_budget.reserve(cells.size());
  for (const CellResults& cell : cells) by_budget.push_back(&cell);
  std::ranges::stable_sort(by_budget, {}, budget_order);
  for (const CellResults* cell : by_budget) {
    add(kRatio, budget_name(cell->info));
    if (cell->info.press == kBaselinePress) add(kPress, cell->info.label);
  }
  for (const CellResults* cell : by_budget) {
    if (cell->info.is_reference()) add(kPress, cell->info.label);
  }
  std::set<std::vector<int64_t>> all_turns;
  for (const CellResults& cell : cells) all_turns.insert(cell.turns);
  for (const std::vector<int64_t>& turns : all_turns) add(kTurn, turns_name(turns));
  for (const CellResults& cell : cells) {
    const Coords coords = coords_of(cell);
    for (size_t dimension = 0; dimension < kDimensions; ++dimension) {
      add(static_cast<Dimension>(dimension), coords[dimension]);
    }
  }
}

void CoordOrder::add(Dimension dimension, const std::string& name) {
  ranks_.at(dimension).try_emplace(name, ranks_.at(dimension).size());
}

size_t CoordOrder::rank(Dimension dimension, const std::string& name) const {
  const std::map<std::string, size_t>& ranks = ranks_.at(dimension);
  const auto found = ranks.find(name);
  return found == ranks.end() ? ranks.size() : found->second;
}

}  // namespace kvbench::results

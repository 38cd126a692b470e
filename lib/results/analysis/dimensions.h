#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "results/record/study.h"

// The ways in which cells differ, as the axes of tables and figures.
namespace kvbench::results {

inline constexpr size_t kMostParams = 3;

enum Dimension : uint8_t {
  kRun,
  kModel,
  kBenchmark,  // a task of the config with its variant
  kLength,
  kProtocol,
  kCategory,  // LongBench's six groups of tasks; elsewhere the subtask
  kTask,      // a subtask
  kTurn,      // empty unless the cell is limited to some turns; see turns.h
  kPress,
  kRatio,       // any kind of budget
  kFirstParam,  // and those that follow it; see ablation.h
  kDimensions = kFirstParam + kMostParams,
};

inline constexpr std::array<std::string_view, kFirstParam> kDimensionNames{
    "run",      "model", "benchmark", "length", "protocol",
    "category", "task",  "turn",      "press",  "ratio"};

// A name in each dimension. It is empty in those that are averaged over or do not apply.
using Coords = std::array<std::string, kDimensions>;

// The user's own files are all one benchmark, whose subtasks are averaged. This titles it by the
// names of the files that these cells are on.
void title_user_data(std::vector<CellResults>& cells);

Coords coords_of(const CellResults& cell);
Coords without(Coords coords, const std::vector<Dimension>& dimensions);
// Turns "0.5" into "ratio 0.5". The names of other budgets stay as they are.
std::string spelled_budget(const std::string& name);
// "SmolLM2, ruler, 1024 tokens, question_hidden"
std::string coords_name(const Coords& coords);

// The order in which names are shown: references first, budgets from mild to harsh, and all else
// as the config has it.
class CoordOrder {
 public:
  explicit CoordOrder(const std::vector<CellResults>& cells);

  // Puts a new name last, and leaves a known one where it is.
  void add(Dimension dimension, const std::string& name);
  // A name that no cell has comes last.
  [[nodiscard]] size_t rank(Dimension dimension, const std::string& name) const;

 private:
  std::array<std::map<std::string, size_t>, kDimensions> ranks_;
};

}  // namespace kvbench::results

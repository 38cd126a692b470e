#include "results/record/turns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"

namespace kvbench::results {
namespace {

// The turns that any cell has answered, by sample_set_key.
std::map<std::string, std::set<int64_t>> turns_of_sample_sets(const Study& study) {
  std::map<std::string, std::set<int64_t>> all;
  for (const CellResults& cell : study.cells) {
    std::set<int64_t>& turns = all[sample_set_key(cell.info)];
    for (const RecordDigest& record : cell.scored) turns.insert(record.turn);
    for (const auto& [turn, errors] : cell.errors_by_turn) turns.insert(turn);
  }
  for (auto& [key, turns] : all) {
    if (turns.empty()) turns.insert(0);
  }
  return all;
}

CellResults limited_to(const std::vector<int64_t>& turns, const CellResults& whole) {
  const auto is_other = [&](int64_t turn) { return std::ranges::count(turns, turn) == 0; };
  CellResults cell = whole;
  cell.turns = turns;
  cell.layer_means.clear();  // they were summed over all turns
  std::erase_if(cell.scored, [&](const RecordDigest& record) { return is_other(record.turn); });
  cell.scored.shrink_to_fit();
  for (auto& [name, column] : cell.columns) {
    std::vector<double> kept(cell.scored.size());
    for (size_t at = 0; at < kept.size(); ++at) kept[at] = value_in(column, cell.scored[at]);
    column = std::move(kept);
  }
  for (size_t at = 0; at < cell.scored.size(); ++at)
    cell.scored[at].row = static_cast<uint32_t>(at);
  std::erase_if(cell.errors_by_turn, [&](const auto& entry) { return is_other(entry.first); });
  cell.errors = 0;
  for (const auto& [turn, errors] : cell.errors_by_turn) cell.errors += errors;
  // Any record that is still to come may be of these turns.
  cell.planned -= std::ssize(whole.scored) + whole.errors - std::ssize(cell.scored) - cell.errors;
  return cell;
}

}  // namespace

bool has_dialogues(const Study& study) {
  return std::ranges::any_of(turns_of_sample_sets(study),
                             [](const auto& entry) { return entry.second.size() > 1; });
}

Study split_by_turn(const Study& study) {
  const auto turns = turns_of_sample_sets(study);
  Study split{.name = study.name, .complete = study.complete, .warnings = study.warnings};
  for (const CellResults& cell : study.cells) {
    for (const int64_t turn : turns.at(sample_set_key(cell.info))) {
      split.cells.push_back(limited_to({turn}, cell));
    }
  }
  return split;
}

void keep_turns(std::vector<int64_t> turns, Study& study) {
  if (turns.empty()) return;
  std::ranges::sort(turns);
  turns.erase(std::ranges::unique(turns).begin(), turns.end());
  const auto answered = turns_of_sample_sets(study);
  std::set<int64_t> known;
  for (const auto& [key, own] : answered) known.insert(own.begin(), own.end());
  for (const int64_t turn : turns) {
    if (known.contains(turn)) continue;
    throw InputError("{}: no cell has the turn {}; there are: {}", study.name, turn,
                     fmt::join(known, ", "));
  }
  std::erase_if(study.cells, [&](const CellResults& cell) {
    const std::set<int64_t>& own = answered.at(sample_set_key(cell.info));
    return std::ranges::find_first_of(own, turns) == own.end();
  });
  for (CellResults& cell : study.cells) cell = limited_to(turns, cell);
}

}  // namespace kvbench::results

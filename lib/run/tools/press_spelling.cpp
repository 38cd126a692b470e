#include "run/tools/press_spelling.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/json_input.h"
#include "results/analysis/display.h"
#include "run/config/cells.h"

namespace kvbench::run {
namespace {

std::set<std::string> canonical_calls(const std::string& text) {
  std::set<std::string> calls;
  try {
    const Json spec = text.starts_with('{') ? parse_json(text, "--press") : Json(text);
    for (const PressChoice& choice : read_presses(spec, std::filesystem::current_path())) {
      calls.insert(choice.spec);
    }
  } catch (const InputError&) {
    return {};  // it may be a label, or a press of another tool
  }
  return calls;
}

bool is_spelled(const results::CellInfo& cell, const std::string& text) {
  return cell.label == text || cell.press == text;
}

// Finds the cells that the text names in another spelling than their own.
std::vector<const results::CellInfo*> respelled(const results::Study& study,
                                                const std::string& text) {
  const std::set<std::string> calls = canonical_calls(text);
  const bool has_call = std::ranges::any_of(study.cells, [&](const results::CellResults& cell) {
    return calls.contains(cell.info.press);
  });
  std::string compact = text;
  std::erase(compact, ' ');
  std::vector<const results::CellInfo*> cells;
  for (const results::CellResults& cell : study.cells) {
    const results::CellInfo& info = cell.info;
    const bool is_swept = info.label.starts_with(text + " (") && info.label.ends_with(')');
    if (is_swept || (has_call ? calls.contains(info.press)
                              : results::without_file_hashes(info.press) == compact)) {
      cells.push_back(&info);
    }
  }
  return cells;
}

}  // namespace

std::vector<std::string> spelled_as_in(const results::Study& study,
                                       const std::vector<std::string>& presses) {
  std::vector<std::string> spellings;
  for (const std::string& text : presses) {
    const std::vector<const results::CellInfo*> cells = respelled(study, text);
    const auto selects = [&](const results::CellResults& cell) {
      return is_spelled(cell.info, text) || cell.info.press.starts_with(text + '(');
    };
    if (cells.empty() || std::ranges::any_of(study.cells, selects)) spellings.push_back(text);
    // A bare name would select the press with any parameters.
    for (const results::CellInfo* cell : cells) {
      spellings.push_back(cell->press.ends_with(')') ? cell->press : cell->press + "()");
    }
  }
  return spellings;
}

std::string one_spelled_as_in(const results::Study& study, const std::string& press) {
  const auto is_named = [&](const results::CellResults& cell) {
    return is_spelled(cell.info, press);
  };
  if (std::ranges::any_of(study.cells, is_named)) return press;
  std::set<std::string> calls;
  for (const results::CellInfo* cell : respelled(study, press)) calls.insert(cell->press);
  if (calls.size() > 1) {
    throw InputError("{} stands for several presses; name one of {}", press,
                     results::listed({calls.begin(), calls.end()}, calls.size()));
  }
  return calls.empty() ? press : *calls.begin();
}

}  // namespace kvbench::run

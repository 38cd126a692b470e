#include "results/peer_scores.h"

#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/suggest.h"
#include "results/grid.h"

namespace kvbench {
namespace {

std::string two_decimals(double value) { return fmt::format("{:.2f}", value); }

// Through the text, so that a half rounds as it does in Python.
double rounded(double value) { return std::stod(two_decimals(value)); }

}  // namespace

PeerScores score_peer(const std::filesystem::path& path, const std::string& subtask,
                      const Scorer& scorer) {
  PeerScores scores;
  std::set<std::string> others;
  for (const Record& record : read_peer_predictions(path, subtask)) {
    if (!subtask.empty() && record.cell.subtask != subtask) {
      others.insert(record.cell.subtask);
      continue;
    }
    PeerScores::Subtask& sum = scores.subtasks[record.cell.subtask];
    sum.score += scorer(record);
    ++sum.samples;
  }
  if (scores.subtasks.empty()) {
    throw InputError("{}: {}", path.string(),
                     unknown_name("subtask", subtask, {others.begin(), others.end()}));
  }
  for (auto& [name, one] : scores.subtasks) {
    one.score = rounded(one.score / static_cast<double>(one.samples));
    scores.mean += one.score;
  }
  scores.mean = rounded(scores.mean / static_cast<double>(scores.subtasks.size()));
  return scores;
}

std::string scores_text(const PeerScores& scores) {
  Grid grid{.header = {"task", "score", "samples"},
            .footer = {{{.text = "average"}, {.text = two_decimals(scores.mean)}, {}}}};
  for (const auto& [name, one] : scores.subtasks) {
    grid.rows.push_back(
        {{.text = name}, {.text = two_decimals(one.score)}, {.text = std::to_string(one.samples)}});
  }
  return to_text({.grids = {grid}});
}

std::string scores_json(const PeerScores& scores) {
  Json object;
  object["score"] = scores.mean;
  for (const auto& [name, one] : scores.subtasks) {
    object["by_task"][name] = one.score;
    object["samples"][name] = one.samples;
  }
  return dump_json(object, 2) + '\n';
}

}  // namespace kvbench

#include "results/import/peer_scores.h"

#include <fmt/format.h>

#include <set>
#include <tuple>

#include "base/json.h"
#include "base/scan.h"
#include "results/format/grid.h"

namespace kvbench::results {
namespace {

using Lines = std::vector<const Record*>;

std::string two_decimals(double value) { return fmt::format("{:.2f}", value); }

// Rounding goes through the text, so that a half rounds as it does in Python.
double rounded(double value) { return std::stod(two_decimals(value)); }

double metric_or(const Record& record, const std::string& name, double by_default) {
  const auto found = record.metrics.find(name);
  return found == record.metrics.end() ? by_default : found->second;
}

class WeightedMean {
 public:
  void add(double value, const Record& record, const std::string& weight_name, double share = 1) {
    const double weight = share * metric_or(record, weight_name, 1);
    sum_ += weight * value;
    weights_ += weight;
  }
  [[nodiscard]] double value() const { return rounded(sum_ / weights_); }

 private:
  double sum_ = 0;
  double weights_ = 0;
};

PeerScores::Subtask sum_subtask(const Lines& lines) {
  WeightedMean score;
  std::map<std::string, WeightedMean> further;
  // A subtask that mixes kinds of questions scores the mean of the kinds' means.
  std::map<double, double> class_sizes;
  for (const Record* record : lines) ++class_sizes[metric_or(*record, "weight_class", 0)];
  std::set<std::string_view> samples;  // Each has a record for every turn and repeat.
  for (const Record* record : lines) {
    samples.insert(record->sample_id);
    const double size = class_sizes[metric_or(*record, "weight_class", 0)];
    score.add(record->score, *record, "weight", static_cast<double>(lines.size()) / size);
    for (const auto& [metric, value] : record->metrics) {
      if (std::string_view name = metric; skip(name, "score_")) {
        further[std::string(name)].add(value, *record, fmt::format("weight_{}", name));
      }
    }
  }
  PeerScores::Subtask sum{lines.front()->cell.metric, score.value(), std::ssize(samples)};
  for (const auto& [name, mean] : further) sum.further[name] = mean.value();
  return sum;
}

Grid grid_of(const PeerScores& scores) {
  Grid grid{.header = {"task", "metric", "score", "samples"},
            .text_columns = 2,
            .footer = {{{.text = "average"}, {}, {.text = two_decimals(scores.mean)}, {}}}};
  const CellInfo& cell = scores.cell;
  grid.title = cell.cell_id;
  if (!cell.protocol.empty()) grid.title += ", " + cell.protocol;
  if (cell.context_length) grid.title += fmt::format(", {} tokens", *cell.context_length);
  for (const auto& [name, one] : scores.subtasks) {
    grid.rows.push_back({{.text = name},
                         {.text = one.metric},
                         {.text = two_decimals(one.score)},
                         {.text = std::to_string(one.samples)}});
    for (const auto& [metric, value] : one.further) {
      grid.rows.push_back({{}, {.text = metric}, {.text = two_decimals(value)}, {}});
    }
  }
  return grid;
}

Json json_of(const PeerScores& scores) {
  Json object;
  object["score"] = scores.mean;
  for (const auto& [name, one] : scores.subtasks) {
    object["by_task"][name] = one.score;
    object["samples"][name] = one.samples;
    object["metric"][name] = one.metric;
    if (!one.further.empty()) object["further"][name] = one.further;
  }
  if (scores.cell.cell_id.empty()) return object;
  object["cell_id"] = scores.cell.cell_id;
  object["protocol"] = scores.cell.protocol;
  object["context_length"] =
      scores.cell.context_length ? Json(*scores.cell.context_length) : Json();
  return object;
}

}  // namespace

std::vector<PeerScores> sum_scores(std::span<const Record> records) {
  using Key = std::tuple<bool, std::string, std::string, int64_t>;
  std::map<Key, std::map<std::string, Lines>> cells;
  for (const Record& record : records) {
    const CellInfo& cell = record.cell;
    const Key key{cell.press != kBaselinePress, cell.cell_id, cell.protocol,
                  cell.context_length.value_or(0)};
    cells[key][cell.subtask].push_back(&record);
  }
  std::vector<PeerScores> all;
  for (const auto& [key, subtasks] : cells) {
    PeerScores scores{.cell = subtasks.begin()->second.front()->cell};
    for (const auto& [name, lines] : subtasks) {
      scores.mean += (scores.subtasks[name] = sum_subtask(lines)).score;
    }
    scores.mean = rounded(scores.mean / static_cast<double>(subtasks.size()));
    all.push_back(std::move(scores));
  }
  return all;
}

std::string scores_text(std::span<const PeerScores> cells) {
  Sheet sheet;
  for (const PeerScores& scores : cells) sheet.grids.push_back(grid_of(scores));
  return to_text(sheet);
}

std::string scores_json(std::span<const PeerScores> cells) {
  Json object = json_of(cells.front());
  for (const PeerScores& scores : cells) {
    if (!scores.cell.cell_id.empty()) object["cells"].push_back(json_of(scores));
  }
  return dump_json(object, 2) + '\n';
}

}  // namespace kvbench::results

#include "run/sweep/rescore.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/output.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "results/analysis/display.h"
#include "results/folder/own_files.h"
#include "results/folder/results_file.h"
#include "results/format/escape.h"
#include "results/import/peer_files.h"
#include "results/record/missing_answers.h"
#include "results/record/record_reader.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;

// A task scores without its data, so it is not prepared. Empty settings keep their defaults.
std::unique_ptr<tasks::Task> make_scorer(const Rescoring& request, const results::CellInfo& cell) {
  std::unique_ptr<tasks::Task> task = tasks::task_type(request.task).make();
  Params params;
  task->declare(params);
  const auto set = [&](const char* name, const std::optional<std::string>& asked,
                       const std::string& recorded) {
    const auto entry = std::ranges::find(params.entries(), name, &Params::Entry::name);
    if (entry == params.entries().end()) {
      if (asked) throw InputError("{} has no {} to choose", request.task, name);
    } else if (const std::string value = asked.value_or(recorded); !value.empty()) {
      entry->set(value);
    }
  };
  set("variant", request.variant, cell.variant);
  set("metric", request.metric, cell.metric);
  return task;
}

bool is_our_record(const fs::path& file) {
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return false;
  std::string start(64, ' ');
  std::ifstream(file).read(start.data(), std::ssize(start));
  return contains(start, R"("format_version")");
}

// Takes out the lines that earlier configs would add to the means of the last one. A cell that the
// last config lacks altogether has a mean of its own, and stays.
void keep_planned(const fs::path& summary, results::Predictions& predictions) {
  const Json results = read_json(summary);
  const auto mean_of = [](const results::CellInfo& cell) {
    return std::tuple(cell.task, results::valid_utf8(cell.cell_id), cell.protocol,
                      cell.context_length);
  };
  std::set<std::string> cells;
  std::set<decltype(mean_of({}))> means;
  results::SampleFilter samples;
  try {
    for (const results::PlannedCell& planned : results::plan_in(results)) {
      cells.insert(results::cell_key(planned.info));
      means.insert(mean_of(planned.info));
    }
    samples = results::SampleFilter(results::sample_lists_in(results));
  } catch (const InputError& error) {
    throw InputError("{}: {}", summary.string(), error.what());
  }
  const size_t left_out = std::erase_if(predictions.records, [&](const results::Record& line) {
    return samples.leaves_out(line) ||
           (means.contains(mean_of(line.cell)) &&
            !cells.contains(results::valid_utf8(results::cell_key(line.cell))));
  });
  if (left_out == 0) return;
  predictions.warnings.push_back(
      fmt::format("left out: {} of the record, which the last config did not ask for",
                  results::counted(static_cast<int64_t>(left_out), "line")));
}

results::Predictions read_answers(const fs::path& file) {
  std::map<std::tuple<std::string, std::string, int64_t>, results::Record> last;
  results::read_records(file, [&](const results::Record& record, results::LinePlace /*place*/) {
    results::Record& kept =
        last[{results::cell_key(record.cell), record.sample_id, record.repeat}] = record;
    kept.layer_metrics.clear();
  });
  results::Predictions predictions;
  std::vector<results::Record>& records = predictions.records;
  for (auto& [key, record] : last) records.push_back(std::move(record));
  const fs::path summary = file.parent_path() / results::kResultsFile;
  if (file.filename() == results::kRecordFile && holds_data(summary) &&
      results::is_own_summary(summary)) {
    keep_planned(summary, predictions);
  }
  const size_t failed =
      std::erase_if(records, [](const results::Record& line) { return !line.ok(); });
  if (failed > 0) {
    predictions.warnings.push_back(fmt::format(
        "left out: {} that failed", results::counted(static_cast<int64_t>(failed), "answer")));
  }
  if (records.empty()) throw InputError("{}: there are no predictions", file.string());
  return predictions;
}

void keep_only(std::string_view kind, const std::string& wanted,
               std::string results::CellInfo::* field, std::vector<results::Record>& records) {
  if (wanted.empty()) return;
  std::set<std::string> known;
  for (const results::Record& record : records) known.insert(record.cell.*field);
  if (!known.contains(wanted)) {
    throw InputError("{}", unknown_name(kind, wanted, {known.begin(), known.end()}));
  }
  std::erase_if(records,
                [&](const results::Record& record) { return record.cell.*field != wanted; });
}

// One for each task, variant and metric of the records.
class Scorers {
 public:
  void score(const Rescoring& request, results::Record& record) {
    std::unique_ptr<tasks::Task>& task =
        tasks_[{request.task, record.cell.variant, record.cell.metric}];
    if (!task) task = make_scorer(request, record.cell);
    score_again(*task, record);
  }

 private:
  std::map<std::array<std::string, 3>, std::unique_ptr<tasks::Task>> tasks_;
};

results::PeerFormat format_of(const Rescoring& request) {
  const tasks::TaskTraits traits = make_scorer(request, {})->traits();
  if (traits.metric == results::kPerplexityMetric)
    throw InputError("perplexity has no answers to score");
  return {.subtask = request.subtask,
          .subtasks = traits.subtasks,
          .single_answer = traits.single_answer,
          .prefers_e = request.task == "longbench_e",
          .prediction_column = request.prediction_column,
          .answer_column = request.answer_column};
}

results::Predictions read_others(const Rescoring& request, const results::PeerFormat& format) {
  const fs::path path = request.path;
  std::error_code ignored;
  std::vector<std::string> warnings;
  if (fs::exists(path / results::kKvpressPredictions, ignored) ||
      results::folders_holding(path, results::kKvpressPredictions).empty() ||
      std::ranges::count(results::find_prediction_files(path, format, warnings), "",
                         &results::PredictionFile::cell) > 0) {
    return results::read_peer_predictions(path, format);
  }
  results::Predictions runs = results::read_kvpress_runs_below(path, request.task, format);
  if (!runs.records.empty()) return runs;
  throw InputError("{}: no run is on {}; {}", request.path, request.task, runs.warnings.front());
}

void warn_of_missing_answers(results::Predictions& predictions) {
  std::map<std::string, int64_t> counts;
  for (const results::Record& record : predictions.records) {
    std::vector<std::string> warnings;
    results::note_missing_answer(record.prediction, warnings);
    for (const std::string& warning : warnings) ++counts[warning];
  }
  const int64_t all = std::ssize(predictions.records);
  for (const auto& [warning, count] : counts) {
    if (!results::is_worth_reporting(warning, count, all)) continue;
    predictions.warnings.push_back(fmt::format("{}: {} of {}", warning, count, all));
  }
}

}  // namespace

std::unique_ptr<tasks::Task> scorer_of(const results::CellInfo& cell) {
  return make_scorer({.task = cell.task}, cell);
}

void score_again(const tasks::Task& task, results::Record& record) {
  if (record.answers.empty()) throw InputError("sample {} has no answer", record.sample_id);
  std::erase_if(record.metrics, [](const auto& metric) {
    const std::string& name = metric.first;
    return name.starts_with("score_") || name.starts_with("weight_") || name == "weight";
  });
  const tasks::Sample sample{.key = {.subtask = record.cell.subtask},
                             .answers = record.answers,
                             .classes = record.classes,
                             .metrics = record.metrics};
  record.cell.metric = task.subtask_traits(record.cell.subtask).metric;
  record.score = task.score(sample, {record.prediction});
  record.metrics.merge(task.further_scores(sample, {record.prediction}));
  results::note_missing_answer(record.prediction, record.warnings);
}

results::Predictions rescore(const Rescoring& request) {
  const results::PeerFormat format = format_of(request);
  const fs::path path = request.path;
  const fs::path file = is_our_record(path) ? path : path / results::kRecordFile;
  const bool is_ours = is_our_record(file);
  if (is_ours && !(request.prediction_column + request.answer_column).empty()) {
    throw InputError("{}: kvbench's own results have no columns to choose", request.path);
  }
  results::Predictions predictions = is_ours ? read_answers(file) : read_others(request, format);
  std::vector<results::Record>& records = predictions.records;
  try {
    if (is_ours) keep_only("task", request.task, &results::CellInfo::task, records);
    keep_only("subtask", request.subtask, &results::CellInfo::subtask, records);
    keep_only("cell", request.cell, &results::CellInfo::cell_id, records);
    Scorers scorers;
    for (results::Record& record : records) {
      check_interrupt();
      scorers.score(request, record);
    }
  } catch (const InputError& error) {
    throw InputError("{}: {}", request.path, error.what());
  }
  warn_of_missing_answers(predictions);
  return predictions;
}

results::PeerScorer peer_scorer() {
  return {.format = [](const std::string& task) { return format_of({.task = task}); },
          .score =
              [scorers = std::make_shared<Scorers>()](results::Record& record) {
                scorers->score({.task = record.cell.task}, record);
              }};
}

}  // namespace kvbench::run

#include "run/sweep/rescore.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/output.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "base/trace.h"
#include "base/utf8.h"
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
std::unique_ptr<tasks::Task> make_scorer(const ScoreOptions& options,
                                         const results::CellInfo& cell) {
  std::unique_ptr<tasks::Task> task = tasks::task_type(options.task).make();
  Params params;
  task->declare(params);
  const auto set = [&](const char* name, const std::optional<std::string>& asked,
                       const std::string& recorded) {
    const auto entry = std::ranges::find(params.entries(), name, &Params::Entry::name);
    if (entry == params.entries().end()) {
      if (asked) throw InputError("{} has no {} to choose", options.task, name);
    } else if (const std::string value = asked.value_or(recorded); !value.empty()) {
      entry->set(value);
    }
  };
  set("variant", options.variant, cell.variant);
  set("metric", options.metric, cell.metric);
  return task;
}

bool is_our_predictions_file(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) &&
         contains(start_of_file(file, 64), R"("format_version")");
}

// Removes the records that earlier configs would add to the means of the last config. A cell that
// the last config lacks altogether has a mean of its own, and stays.
void keep_planned(const results::ResultsFile& file, results::Predictions& predictions) {
  const auto mean_of = [](const results::CellInfo& cell) {
    return std::tuple(cell.task, results::valid_utf8(cell.cell_id), cell.protocol,
                      cell.context_length);
  };
  std::set<std::string> cells;
  std::set<decltype(mean_of({}))> means;
  for (const results::PlannedCell& planned : file.plan) {
    cells.insert(results::cell_key(planned.info));
    means.insert(mean_of(planned.info));
  }
  const results::SampleFilter samples(file.samples, file.plan);
  const size_t left_out = std::erase_if(predictions.records, [&](const results::Record& record) {
    return samples.leaves_out(record) ||
           (means.contains(mean_of(record.cell)) &&
            !cells.contains(results::valid_utf8(results::cell_key(record.cell))));
  });
  if (left_out == 0) return;
  predictions.warnings.push_back(
      fmt::format("left out: {} of predictions.jsonl, which the last config did not ask for",
                  results::counted(static_cast<int64_t>(left_out), "line")));
}

results::Predictions read_answers(const fs::path& file) {
  std::map<std::tuple<std::string, std::string, int64_t, int64_t>, results::Record> last;
  results::read_records(file, [&](const results::Record& record, results::LinePlace /*place*/) {
    results::Record& kept =
        last[{results::cell_key(record.cell), record.sample_id, record.repeat, record.turn}] =
            record;
    kept.layer_metrics.clear();
  });
  results::Predictions predictions;
  std::vector<results::Record>& records = predictions.records;
  for (auto& [key, record] : last) records.push_back(std::move(record));
  const fs::path summary = file.parent_path() / results::kResultsFile;
  if (file.filename() == results::kPredictionsFile && holds_data(summary) &&
      results::is_own_summary(summary)) {
    keep_planned(results::read_results_file(file.parent_path()), predictions);
  }
  const size_t failed =
      std::erase_if(records, [](const results::Record& record) { return !record.ok(); });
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

// Keeps one scorer for each task, variant and metric of the records.
class Scorers {
 public:
  void score(const ScoreOptions& options, results::Record& record) {
    std::unique_ptr<tasks::Task>& task =
        tasks_[{options.task, record.cell.variant, record.cell.metric}];
    if (!task) task = make_scorer(options, record.cell);
    score_again(*task, record);
  }

 private:
  std::map<std::array<std::string, 3>, std::unique_ptr<tasks::Task>> tasks_;
};

results::PeerFormat format_of(const ScoreOptions& options) {
  const tasks::TaskTraits traits = make_scorer(options, {})->traits();
  if (traits.metric == results::kPerplexityMetric)
    throw InputError("perplexity has no answers to score");
  return {.subtask = options.subtask,
          .subtasks = traits.subtasks,
          .single_answer = traits.single_answer,
          .prefers_e = options.task == "longbench_e",
          .prediction_column = options.prediction_column,
          .answer_column = options.answer_column};
}

results::Predictions read_others(const ScoreOptions& options, const results::PeerFormat& format) {
  const fs::path path = options.path;
  std::error_code ignored;
  std::vector<std::string> warnings;
  if (fs::exists(path / results::kKvpressPredictions, ignored) ||
      results::folders_holding(path, results::kKvpressPredictions).empty() ||
      std::ranges::count(results::find_prediction_files(path, format, warnings), "",
                         &results::PredictionFile::cell) > 0) {
    return results::read_peer_predictions(path, format);
  }
  results::Predictions runs = results::read_kvpress_runs_below(path, options.task, format);
  if (!runs.records.empty()) return runs;
  throw InputError("{}: no run is on {}; {}", options.path, options.task, runs.warnings.front());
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

// Without the prompt, an answer of kvbench 0.1 does not show whether it began in a thinking trace.
bool may_be_a_trace(const results::Record& record, bool thinks) {
  return trim(answer_in(record.prediction)).empty()
             ? record.finish_reason == "stop" || thinks
             : thinks && answer_in(record.prediction) == record.prediction;
}

bool keeps_its_scores(const results::CellResults& cell, const tasks::Task& scorer, bool thinks) {
  return std::ranges::all_of(cell.scored, [&](const results::RecordDigest& observation) {
    check_interrupt();
    const results::Record record = cell.read(observation);
    if (record.description.empty() && may_be_a_trace(record, thinks)) return false;
    results::Record scored = record;
    score_again(scorer, scored);
    return scored.score == record.score && scored.cell.metric == record.cell.metric;
  });
}

}  // namespace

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

results::Predictions rescore(const ScoreOptions& options) {
  const results::PeerFormat format = format_of(options);
  const fs::path path = options.path;
  const fs::path file = is_our_predictions_file(path) ? path : path / results::kPredictionsFile;
  const bool is_ours = is_our_predictions_file(file);
  if (is_ours && !(options.prediction_column + options.answer_column).empty()) {
    throw InputError("{}: kvbench's own results have no columns to choose", options.path);
  }
  results::Predictions predictions = is_ours ? read_answers(file) : read_others(options, format);
  std::vector<results::Record>& records = predictions.records;
  at_place(options.path, [&] {
    if (is_ours) keep_only("task", options.task, &results::CellInfo::task, records);
    keep_only("subtask", options.subtask, &results::CellInfo::subtask, records);
    keep_only("cell", options.cell, &results::CellInfo::cell_id, records);
    Scorers scorers;
    for (results::Record& record : records) {
      check_interrupt();
      scorers.score(options, record);
    }
  });
  warn_of_missing_answers(predictions);
  return predictions;
}

void confirm_scores(std::vector<results::Study>& studies) {
  std::map<std::string, int64_t> newest;  // by sample_set_key
  for (const results::Study& study : studies) {
    for (const results::CellResults& cell : study.cells) {
      int64_t& revision = newest[results::sample_set_key(cell.info)];
      revision = std::max(revision, cell.scorer_revision);
    }
  }
  for (results::Study& study : studies) {
    const auto thinking = study.settings.find("thinking");
    const bool thinks = thinking != study.settings.end() && thinking->second == "true";
    for (results::CellResults& cell : study.cells) {
      const int64_t wanted = newest[results::sample_set_key(cell.info)];
      if (cell.predictions_file.empty() || std::max<int64_t>(cell.scorer_revision, 1) >= wanted)
        continue;
      try {
        const std::unique_ptr<tasks::Task> scorer =
            make_scorer({.task = cell.info.task}, cell.info);
        if (scorer->subtask_traits(cell.info.subtask).scorer_revision == wanted &&
            cell.info.metric != results::kPerplexityMetric &&
            keeps_its_scores(cell, *scorer, thinks)) {
          cell.scorer_revision = wanted;
        }
      } catch (const InputError& cause) {
        study.warnings.push_back(fmt::format("its scores could not be checked: {}", cause.what()));
      }
    }
  }
}

results::PeerScorer peer_scorer() {
  return {.format = [](const std::string& task) { return format_of({.task = task}); },
          .score =
              [scorers = std::make_shared<Scorers>()](results::Record& record) {
                scorers->score({.task = record.cell.task}, record);
              }};
}

}  // namespace kvbench::run

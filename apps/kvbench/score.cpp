#include "command.h"
#include "results/import/peer_scores.h"
#include "run/sweep/rescore.h"
#include "tasks/scoring/metrics.h"

namespace kvbench::cli {
namespace {

struct Score {
  run::ScoreOptions args;
  bool json = false;

  void declare(Options& options) {
    options.add("PATH", args.path,
                "Our results, or another tool's predictions: a file or a folder.");
    options.require();
    options.add("--task", args.task, "The benchmark; see `kvbench tasks`.");
    options.require();
    options.add("--subtask", args.subtask,
                "Scores only this subtask. Rows that name no subtask are taken to belong to it.");
    options.add("--cell", args.cell, "Scores only this cell or method.");
    options.add("--variant", args.variant, Choices{"kvpress", "official"},
                "Whose scoring rule to use. By default it is the variant of the predictions, or "
                "else the task's.");
    options.add("--metric", args.metric, tasks::metric_choices(),
                "The metric, if the task is jsonl.");
    options.add("--prediction-column", args.prediction_column,
                "The column with the model's output, if it has an unusual name.");
    options.add("--answer-column", args.answer_column,
                "The column with the gold answers, if it has an unusual name.");
    options.add("--json", json, "Prints JSON, with `score` and `by_task`.");
  }

  [[nodiscard]] int run() const {
    const results::Predictions predictions = run::rescore(args);
    for (const std::string& warning : predictions.warnings) print_warning(warning);
    const std::vector<results::PeerScores> scores = results::sum_scores(predictions.records);
    print_data(json ? results::scores_json(scores) : results::scores_text(scores));
    return kDone;
  }
};

const RegisterCommand<Score> kScore{"score", "Scores another tool's predictions, or ours again.",
                                    "kvbench score predictions.csv --task ruler --json"};

}  // namespace
}  // namespace kvbench::cli

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/import/peers.h"
#include "tasks/task.h"

namespace kvbench::run {

struct ScoreOptions {
  std::string path;  // our results, or another tool's predictions
  std::string task;
  std::string subtask;  // scores only this one, and names that of rows without one
  std::string cell;     // only this one
  // These default to those of the predictions, or else to those of the task.
  std::optional<std::string> variant;
  std::optional<std::string> metric;
  // These name columns of another tool's file, and default to those that the known tools write.
  std::string prediction_column;
  std::string answer_column;
};

// Gives a stored answer the task's present metric, score and further scores, without the model.
// It serves any task but perplexity.
void score_again(const tasks::Task& task, results::Record& record);

// A new revision of a scorer leaves most scores as they were. Where the studies differ in a task's
// revision, this scores the older answers again, and gives the present revision to each cell whose
// scores all stay the same. No file and no score is changed.
void confirm_scores(std::vector<results::Study>& studies);

// Returns the answers with new scores, leaving out those that failed or were superseded. Throws
// InputError if none is left.
results::Predictions rescore(const ScoreOptions& options);

// Makes the scorer that reading another tool's run folders needs.
results::PeerScorer peer_scorer();

}  // namespace kvbench::run

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/import/peers.h"
#include "tasks/task.h"

namespace kvbench::run {

struct Rescoring {
  std::string path;  // our results, or another tool's predictions
  std::string task;
  std::string subtask;  // only this one, and that of another tool's rows that name none
  std::string cell;     // only this one
  // By default those of the predictions, or else of the task.
  std::optional<std::string> variant;
  std::optional<std::string> metric;
  // Of another tool's table. By default those that the known tools write.
  std::string prediction_column;
  std::string answer_column;
};

// Gives a stored answer the task's present metric, score and further scores, without the model.
// It serves any task but perplexity.
void score_again(const tasks::Task& task, results::Record& record);

// A task that scores as the cell's variant and metric say. It is not prepared, so it has no
// samples.
std::unique_ptr<tasks::Task> scorer_of(const results::CellInfo& cell);

// The answers with new scores. Of our records, failed and superseded ones are left out. Throws
// InputError if there is none.
results::Predictions rescore(const Rescoring& request);

// For the run folders of other tools.
results::PeerScorer peer_scorer();

}  // namespace kvbench::run

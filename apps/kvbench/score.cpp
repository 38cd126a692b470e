#include "command.h"
#include "results/peer_scores.h"
#include "tasks/metrics.h"

namespace kvbench {
namespace {

struct Score {
  std::string path;
  std::string task;
  std::string subtask;
  std::string variant = "kvpress";
  bool json = false;

  void declare(Options& options) {
    options.add("PATH", path, "A run folder or CSV file of kvpress, or RULER's JSON lines.");
    options.require();
    options.add("--task", task, Choices{"ruler"}, "The benchmark.");
    options.require();
    options.add("--subtask", subtask, "Scores only this one, and names that of rows without.");
    options.add("--variant", variant, Choices{"kvpress", "official"}, "Whose scorer.");
    options.add("--json", json, "Prints JSON, with `score` and `by_task`.");
  }

  [[nodiscard]] int run() const {
    const PeerScores scores = score_peer(path, subtask, [&](const Record& record) {
      return ruler_score(record.cell.subtask, variant, record.prediction, record.answers);
    });
    print_data(json ? scores_json(scores) : scores_text(scores));
    return kDone;
  }
};

const RegisterCommand<Score> kEntry{"score", "Scores another tool's predictions.",
                                    "kvbench score predictions.csv --task ruler --json"};

}  // namespace
}  // namespace kvbench

#include "run/sweep/sweep.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/interrupt.h"
#include "base/io/output.h"
#include "results/record/missing_answers.h"
#include "run/sweep/jobs.h"
#include "run/sweep/progress.h"

namespace kvbench::run {
namespace {

void copy_measurements(const engine::Outcome& outcome, results::Record& record) {
  record.metrics.insert(outcome.metrics.begin(), outcome.metrics.end());
  record.layer_metrics = outcome.layer_metrics;
  record.new_tokens = std::ssize(outcome.tokens);
  record.finish_reason = outcome.finish_reason;
  record.measured_ratio = outcome.measured_ratio;
  record.kept_hash = outcome.kept_hash;
  record.cache_bytes = outcome.bytes.compressed;
  record.peak_cache_bytes = outcome.bytes.peak;
  record.final_cache_bytes = outcome.bytes.final;
  record.full_cache_bytes = outcome.bytes.full;
  if (outcome.bytes.read != 0) record.read_bytes = outcome.bytes.read;
  record.summed_cache_bytes = outcome.bytes.summed;
  if (outcome.bytes.state != 0) record.state_bytes = outcome.bytes.state;
}

// The engine measured no_context against its own short prompt, not against the sample's.
void relate_to_sample(const RequestOrigin& origin, const SampleInput& turn,
                      const model::Model& model, results::Record& record) {
  const int64_t whole = std::max(record.context_tokens, origin.prefilled);
  record.measured_ratio = 1 - (static_cast<double>(origin.prefilled) / static_cast<double>(whole));
  record.full_cache_bytes = engine::full_cache_bytes(model, whole);
  record.kept_hash.clear();
  record.layer_metrics.clear();
  record.metrics = turn.sample->metrics;
  if (!turn.prompt.evidence.empty()) record.metrics["evidence_kept"] = 0;
}

results::Record make_record(const Plan& plan, const model::Model& model,
                            const RequestOrigin& origin, const StudyCell& cell,
                            const engine::Outcome& outcome) {
  const SampleInput& input = *origin.input;
  const SampleInput& turn = input.at(outcome.turn);
  const tasks::Sample& sample = *turn.sample;
  results::Record record = planned_record(plan, *origin.group, origin.digests[outcome.turn], cell);
  record.repeat = origin.repeat;
  record.error = without_folders(outcome.error);
  if (!record.ok()) return record;

  if (sample.continuation.empty()) {
    record.prediction = answer_text(outcome.tokens, turn, plan.bundle().tokenizer());
  } else {
    record.scored_tokens = input.answer_length();
  }
  record.answers = sample.answers;
  record.classes = sample.classes;
  const tasks::Task& task = *plan.config().tasks[origin.group->task];
  const tasks::Prediction prediction{record.prediction, outcome.negative_log_likelihood};
  record.score = task.score(sample, prediction);
  if (!std::isfinite(record.score)) record.error = "the score is not finite";
  record.metrics = sample.metrics;
  record.metrics.merge(task.further_scores(sample, prediction));
  record.warnings = answer_warnings(input, cell.cell, outcome);
  if (sample.continuation.empty()) results::note_missing_answer(record.prediction, record.warnings);
  record.context_tokens = std::ssize(input.prompt.context);
  record.truncated_tokens = input.prompt.tokens_cut;
  copy_measurements(outcome, record);
  if (cell.is_no_context()) relate_to_sample(origin, turn, model, record);
  if (sample.continuation.empty()) record.metrics["loops"] = ends_in_loop(outcome.tokens) ? 1 : 0;
  return record;
}

// Turns the outcomes of one job into records. A cell that lacks some turns of a dialogue answers
// all of them, and those that are stored already are not written twice.
class JobRecorder {
 public:
  JobRecorder(const Plan& plan, const model::Model& model, results::RecordWriter& writer,
              std::vector<RequestOrigin> origins)
      : plan_(&plan), model_(&model), writer_(&writer), origins_(std::move(origins)) {}

  // Returns the record if the folder lacked it.
  std::optional<results::Record> add(size_t request, size_t cell, const engine::Outcome& outcome) {
    const RequestOrigin& origin = origins_[request];
    const StudyCell& study_cell = plan_->config().cells[origin.cells[cell]];
    const InputDigest& digest = origin.digests[outcome.turn];
    if (!digest.is_scored) return std::nullopt;
    results::Record record = make_record(*plan_, *model_, origin, study_cell, outcome);
    const std::optional<results::Record> stored =
        origin.digests.size() == 1
            ? std::nullopt
            : finished_record(*plan_, *origin.group, digest, study_cell, origin.repeat, *writer_);
    if (!stored) {
      writer_->append(record);
      return record;
    }
    if (!record.ok()) return std::nullopt;
    // Rounding may give another answer than the stored one. If later turns see that answer, it
    // replaces the stored one, so that the records are those of one dialogue.
    if (origin.input->keeps_answers && record.prediction != stored->prediction) {
      diverged_.emplace(request, cell);
    }
    if (diverged_.contains({request, cell})) writer_->append(record);
    return std::nullopt;
  }

 private:
  const Plan* plan_;
  const model::Model* model_;
  results::RecordWriter* writer_;
  std::vector<RequestOrigin> origins_;
  std::set<std::pair<size_t, size_t>> diverged_;  // requests and their cells
};

}  // namespace

int64_t run_sweep(const Plan& plan, const Workload& workload, Rounds& rounds,
                  const model::Model& model, results::RecordWriter& writer, int64_t& answers,
                  const ProgressListener& listener) {
  int64_t errors = 0;
  Progress progress(rounds.missing(), "answers", listener);
  engine::Engine engine(model, plan.config().engine_options());
  const auto submit = [&](size_t group, const Lacking& lacking) {
    for (PlannedJob& planned : plan_jobs(plan, workload, group, lacking, writer)) {
      check_interrupt();
      const auto recorder =
          std::make_shared<JobRecorder>(plan, model, writer, std::move(planned.origins));
      planned.job.on_outcome = [&, recorder](size_t request, size_t cell,
                                             const engine::Outcome& outcome) {
        const std::optional<results::Record> record = recorder->add(request, cell, outcome);
        if (!record) return;
        ++answers;
        if (!record->ok()) ++errors;
        progress.advance();
      };
      engine.submit(std::move(planned.job));
    }
  };
  while (rounds.missing() > 0) {
    for (const auto& [group, lacking] : rounds.next()) submit(group, lacking);
    engine.flush();
    rounds.finish_next();
    progress.set_left(rounds.missing());
  }
  return errors;
}

}  // namespace kvbench::run

#include "run/sweep/sweep.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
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
}

// The engine measured no_context against its own short prompt, not against the sample's.
void relate_to_sample(const RequestOrigin& origin, const model::Model& model,
                      results::Record& record) {
  const int64_t whole = std::max(record.context_tokens, origin.prefilled);
  record.measured_ratio = 1 - (static_cast<double>(origin.prefilled) / static_cast<double>(whole));
  record.full_cache_bytes = engine::full_cache_bytes(model, whole);
  record.kept_hash.clear();
  record.layer_metrics.clear();
  record.metrics = origin.input->sample->metrics;
  if (!origin.input->prompt.evidence.empty()) record.metrics["evidence_kept"] = 0;
}

results::Record make_record(const Plan& plan, const model::Model& model,
                            const RequestOrigin& origin, const StudyCell& cell,
                            const engine::Outcome& outcome) {
  const SampleInput& input = *origin.input;
  const tasks::Sample& sample = *input.sample;
  results::Record record = planned_record(plan, *origin.group, *origin.digest, cell);
  record.repeat = origin.repeat;
  record.error = without_folders(outcome.error);
  if (!record.ok()) return record;

  if (sample.continuation.empty()) {
    record.prediction = answer_text(outcome.tokens, input, plan.bundle().tokenizer());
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
  if (cell.is_no_context()) relate_to_sample(origin, model, record);
  return record;
}

}  // namespace

int64_t run_sweep(const Plan& plan, const Workload& workload, const RemainingWork& remaining,
                  const model::Model& model, results::RecordWriter& writer, int64_t& answers,
                  const ProgressListener& listener) {
  int64_t errors = 0;
  Progress progress(remaining.missing, "answers", listener);
  engine::Engine engine(model, plan.config().engine_options());
  for (const size_t group : remaining.groups) {
    for (PlannedJob& planned : plan_jobs(plan, workload, group, writer)) {
      check_interrupt();
      planned.job.on_outcome =
          [&, origins = std::make_shared<std::vector<RequestOrigin>>(std::move(planned.origins))](
              size_t request, size_t cell, const engine::Outcome& outcome) {
            const RequestOrigin& origin = (*origins)[request];
            const results::Record record =
                make_record(plan, model, origin, plan.config().cells[origin.cells[cell]], outcome);
            writer.append(record);
            ++answers;
            if (!record.ok()) ++errors;
            progress.advance();
          };
      engine.submit(std::move(planned.job));
    }
  }
  engine.flush();
  return errors;
}

}  // namespace kvbench::run

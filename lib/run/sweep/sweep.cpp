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

std::vector<double> rounded(std::vector<double> values) {
  constexpr double kScale = 1e4;
  for (double& value : values) value = std::round(value * kScale) / kScale;
  return values;
}

void copy_measurements(const engine::Outcome& outcome, results::Record& record) {
  record.metrics.insert(outcome.metrics.begin(), outcome.metrics.end());
  for (const auto& [name, values] : outcome.layer_metrics) {
    record.layer_metrics[name] = rounded(values);
  }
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
void relate_to_sample(const Asked& asked, const model::Model& model, results::Record& record) {
  const int64_t whole = std::max(record.context_tokens, asked.prefilled);
  record.measured_ratio = 1 - (static_cast<double>(asked.prefilled) / static_cast<double>(whole));
  record.full_cache_bytes = engine::full_cache_bytes(model, whole);
  record.kept_hash.clear();
  record.layer_metrics.clear();
  record.metrics = asked.trial->sample->metrics;
  if (!asked.trial->prompt.evidence.empty()) record.metrics["evidence_kept"] = 0;
}

class Sweep {
 public:
  Sweep(const Plan& plan, const model::Model& model, results::Store& store, int64_t lines,
        SweepCounts& counts)
      : plan_(&plan),
        model_(&model),
        store_(&store),
        counts_(&counts),
        progress_(lines),
        engine_(model, plan.config().engine_options()) {}

  void submit(Draft draft) {
    check_interrupt();
    draft.job.on_outcome = [this,
                            asked = std::make_shared<std::vector<Asked>>(std::move(draft.asked))](
                               size_t query, size_t cell, const engine::Outcome& outcome) {
      const Asked& origin = (*asked)[query];
      save(make_record(origin, plan_->config().cells[origin.cells[cell]], outcome));
    };
    engine_.submit(std::move(draft.job));
  }

  void finish() { engine_.flush(); }

 private:
  [[nodiscard]] results::Record make_record(const Asked& asked, const StudyCell& cell,
                                            const engine::Outcome& outcome) const {
    const Trial& trial = *asked.trial;
    const tasks::Sample& sample = *trial.sample;
    results::Record record = planned_line(*plan_, *asked.group, *asked.digest, cell);
    record.repeat = asked.repeat;
    record.error = without_folders(outcome.error);
    if (!record.ok()) return record;

    if (sample.continuation.empty()) {
      record.prediction = answer_text(outcome.tokens, trial, plan_->bundle().tokenizer());
    } else {
      record.scored_tokens = trial.answer_length();
    }
    record.answers = sample.answers;
    record.classes = sample.classes;
    const tasks::Task& task = *plan_->config().tasks[asked.group->task];
    const tasks::Prediction prediction{record.prediction, outcome.negative_log_likelihood};
    record.score = task.score(sample, prediction);
    if (!std::isfinite(record.score)) record.error = "the score is not finite";
    record.metrics = sample.metrics;
    record.metrics.merge(task.further_scores(sample, prediction));
    record.warnings = answer_warnings(trial, cell.cell, outcome);
    if (sample.continuation.empty())
      results::note_missing_answer(record.prediction, record.warnings);
    record.context_tokens = std::ssize(trial.prompt.context);
    record.truncated_tokens = trial.prompt.tokens_cut;
    copy_measurements(outcome, record);
    if (cell.is_no_context()) relate_to_sample(asked, *model_, record);
    return record;
  }

  void save(const results::Record& record) {
    store_->append(record);
    ++counts_->answers;
    if (!record.ok()) ++counts_->errors;
    progress_.advance();
  }

  const Plan* plan_;
  const model::Model* model_;
  results::Store* store_;
  SweepCounts* counts_;
  Progress progress_;
  engine::Engine engine_;
};

}  // namespace

void run_sweep(const Plan& plan, const Survey& survey, const Backlog& backlog,
               const model::Model& model, results::Store& store, SweepCounts& counts) {
  Sweep sweep(plan, model, store, backlog.missing, counts);
  for (const size_t group : backlog.groups) {
    for (Draft& draft : draft_jobs(plan, survey, group, store)) sweep.submit(std::move(draft));
  }
  sweep.finish();
}

}  // namespace kvbench::run

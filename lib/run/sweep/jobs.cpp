#include "run/sweep/jobs.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/errors.h"

namespace kvbench::run {
namespace {

// Neighbouring queries on one context share a job.
void ask(const Plan& plan, const Trial& trial, Asked asked, std::vector<Draft>& drafts) {
  if (drafts.empty() || drafts.back().job.context != trial.prompt.context) {
    drafts.emplace_back().job.context = trial.prompt.context;
  }
  Draft& draft = drafts.back();
  engine::Request& query =
      draft.job.queries.emplace_back(plan.query(*asked.group, trial, asked.repeat));
  for (const size_t cell : asked.cells) query.cells.push_back(plan.config().cells[cell].cell);
  asked.prefilled = std::ssize(trial.prompt.context);
  draft.asked.push_back(std::move(asked));
}

}  // namespace

std::vector<Draft> draft_jobs(const Plan& plan, const Survey& survey, size_t group,
                              const results::StoredLines& stored) {
  const Group& samples = plan.groups()[group];
  std::vector<Trial> trials = plan.trials(samples);
  std::vector<Draft> pressed;
  std::vector<Draft> controls;
  for (size_t member = 0; member < trials.size(); ++member) {
    const TrialDigest& digest = survey.trials[group][member];
    const auto trial = std::make_shared<const Trial>(std::move(trials[member]));
    if (digest_trial(plan, samples, *trial).prompt != digest.prompt) {
      throw RunError("sample {} changed while the study ran", trial->sample->key.id);
    }
    for (int64_t repeat = 0; repeat < plan.repeats(samples); ++repeat) {
      Asked on_context{&samples, &digest, trial, repeat};
      Asked on_framing = on_context;
      for (const size_t cell : missing_cells(plan, samples, digest, repeat, stored)) {
        (plan.config().cells[cell].is_no_context() ? on_framing : on_context).cells.push_back(cell);
      }
      if (!on_context.cells.empty()) ask(plan, *trial, std::move(on_context), pressed);
      if (!on_framing.cells.empty()) {
        ask(plan, plan.without_context(samples, *trial), std::move(on_framing), controls);
      }
    }
  }
  std::ranges::move(controls, std::back_inserter(pressed));
  return pressed;
}

}  // namespace kvbench::run

#include "run/sweep/runner.h"

#include <exception>
#include <filesystem>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/stopwatch.h"
#include "results/folder/config_paths.h"
#include "results/folder/own_files.h"
#include "results/folder/results_file.h"
#include "run/config/trust.h"
#include "run/plan/workload.h"
#include "run/sweep/gpu_provenance.h"
#include "run/sweep/provenance.h"
#include "run/sweep/sweep.h"

namespace kvbench::run {
namespace {

// Adds the time of its life to a total.
class Timed {
 public:
  explicit Timed(double& seconds) : seconds_(&seconds) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() { *seconds_ += watch_.seconds(); }

 private:
  double* seconds_;
  Stopwatch watch_;
};

// Summed over the runs on a folder. One that was killed adds neither its time nor its answers.
struct Timing {
  double load_seconds = 0;
  double sweep_seconds = 0;
  SweepCounts counts;
};

Timing earlier_timing(const std::filesystem::path& folder) {
  const DeferInterrupts not_taken_for_damage;
  try {
    const Json timing = read_json(folder / results::kResultsFile).at("timing");
    return {.load_seconds = timing.at("load_seconds").get<double>(),
            .sweep_seconds = timing.at("sweep_seconds").get<double>(),
            .counts = {.answers = timing.at("answers").get<int64_t>()}};
  } catch (const std::exception&) {
    return {};  // results.json is derived, so one that is absent or damaged is just written anew
  }
}

void load_and_sweep(const Plan& plan, const Survey& survey, const Backlog& backlog,
                    results::Store& store, Timing& timing) {
  std::shared_ptr<const model::Model> model;
  {
    const Timed loading(timing.load_seconds);
    model = model::load_model(plan.bundle(), plan.config().machine);
  }
  check_interrupt();
  const Timed sweeping(timing.sweep_seconds);
  run_sweep(plan, survey, backlog, *model, store, timing.counts);
}

RunResult run_plan(const Plan& plan, const RunOptions& options) {
  constexpr size_t kNoticeableWait = 500;
  if (plan.groups().size() > kNoticeableWait) {
    options.note(fmt::format("making and checking {} contexts", plan.groups().size()));
  }
  const Survey survey = survey_plan(plan, options.shard.value_or(results::Shard{}));
  const std::filesystem::path folder = options.folder(plan.config());
  if (options.shard) check_replaceable(folder / results::kShardFile, results::summary_kind());
  results::Store store(folder, options.fresh);
  remember_code(plan.config(), folder);
  for (const std::string& notice : store.notices()) options.note(notice);
  const Backlog backlog = find_backlog(plan, survey, store);
  options.note(fmt::format("{}: {} of {} answers are done", folder.string(), backlog.stored,
                           backlog.stored + backlog.missing));
  // This comes first, since the files below say that every stored line has the present revision.
  if (!backlog.groups_to_score.empty()) options.note(score_backlog(plan, survey, backlog, store));
  if (options.shard) {
    results::write_shard_file(folder,
                              {*options.shard, survey.cells_of_study, survey.samples_of_study});
  }

  results::RunState state{.plan = survey.cells,
                          .warnings = survey.warnings,
                          .samples = survey.samples,
                          .description = survey.description};
  state.warnings.insert(state.warnings.end(), backlog.warnings.begin(), backlog.warnings.end());
  Timing timing = earlier_timing(store.folder());
  const GpuProvenance gpu(store.folder());
  const auto save = [&] {
    const DeferInterrupts until_saved;
    return results::write_results(folder, state,
                                  results::stored_config(resolved_config(plan.config()), folder),
                                  gpu.added_to(describe_provenance(plan, survey)),
                                  {{"load_seconds", timing.load_seconds},
                                   {"sweep_seconds", timing.sweep_seconds},
                                   {"answers", timing.counts.answers}});
  };
  if (backlog.missing > 0) {
    save();
    try {
      load_and_sweep(plan, survey, backlog, store, timing);
    } catch (const std::exception&) {
      save();
      if (timing.counts.answers > 0) options.note("saved; the same command carries on from here");
      throw;
    }
  }
  state.complete = true;
  return {.study = save(), .errors = timing.counts.errors};
}

}  // namespace

RunResult run_study(Config config, const RunOptions& options) {
  resolve_machine(config);
  const model::Bundle bundle(model::resolve_bundle(config.model));
  return run_plan(Plan(config, bundle), options);
}

}  // namespace kvbench::run

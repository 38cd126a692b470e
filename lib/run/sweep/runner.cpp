#include "run/sweep/runner.h"

#include <algorithm>
#include <exception>
#include <filesystem>

#include <fmt/format.h>
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/stopwatch.h"
#include "kernels/gpu_log.h"
#include "results/folder/config_paths.h"
#include "results/folder/own_files.h"
#include "results/folder/results_file.h"
#include "run/config/trust.h"
#include "run/plan/digest_cache.h"
#include "run/plan/workload.h"
#include "run/sweep/provenance.h"
#include "run/sweep/sweep.h"

namespace kvbench::run {
namespace {

// Adds its own lifetime to a total.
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

// Returns the number of answers that failed.
int64_t load_and_sweep(const Plan& plan, const Workload& workload, Rounds& rounds,
                       results::RecordWriter& writer, results::Timing& timing,
                       const ProgressListener& listener) {
  std::shared_ptr<const model::Model> model;
  {
    const Timed loading(timing.load_seconds);
    model = model::load_model(plan.bundle(), plan.config().machine);
  }
  check_interrupt();
  const Timed sweeping(timing.sweep_seconds);
  return run_sweep(plan, workload, rounds, *model, writer, timing.answers, listener);
}

// Whether results.json says already that this very run is unfinished. Making it reads every record.
bool announces(const results::ResultsFile& stored, const results::ResultsFile& file) {
  const auto lines = &results::PlannedCell::lines;
  return !stored.complete && stored.config == file.config && stored.provenance == file.provenance &&
         stored.description == file.description &&
         std::ranges::equal(stored.plan, file.plan, {}, lines, lines);
}

RunResult run_plan(const Plan& plan, const RunOptions& options) {
  const std::filesystem::path folder = options.folder(plan.config());
  const Workload workload = list_workload(plan, options.shard.value_or(results::Shard{}),
                                          options.fresh ? "" : folder, options.note);
  if (options.shard) check_replaceable(folder / results::kShardFile, results::summary_kind());
  results::RecordWriter writer(folder, options.fresh);
  remember_code(plan.config(), folder);
  for (const std::string& notice : writer.notices()) options.note(notice);
  const RemainingWork remaining = find_remaining_work(plan, workload, writer);
  cache_digests(workload, folder);
  // This comes first, since scores decide where cells stop, and the files below claim that every
  // record has the scorer's present revision.
  if (!remaining.groups_to_score.empty())
    options.note(score_outdated(plan, workload, remaining, writer));
  Rounds rounds(plan, workload, remaining, writer);
  const bool may_stop = plan.config().precision && rounds.missing() > 0;
  options.note(fmt::format("{}: {} of {}{} answers are done", folder.string(), rounds.done(),
                           may_stop ? "at most " : "", rounds.done() + rounds.missing()));
  if (options.shard) {
    results::write_shard_file(folder,
                              {*options.shard, workload.cells_of_study, workload.samples_of_study});
  }

  const results::ResultsFile previous = results::previous_results_file(folder);
  kernels::gpu_log() = {};
  results::ResultsFile file{
      .plan = rounds.cells(),
      .warnings = workload.warnings,
      .samples = workload.samples,
      .description = workload.description,
      .config = results::stored_config(resolved_config(plan.config()), folder),
      .provenance = describe_provenance(plan, workload, previous.provenance),
      .timing = previous.timing};
  file.warnings.insert(file.warnings.end(), remaining.warnings.begin(), remaining.warnings.end());
  const auto save = [&] {
    const DeferInterrupts until_saved;
    file.plan = rounds.cells();
    file.provenance = describe_provenance(plan, workload, previous.provenance);
    return results::write_results(folder, file);
  };
  int64_t errors = 0;
  if (rounds.missing() > 0) {
    if (announces(previous, file)) {
      // A folder that cannot be written is found now, and not once the answers are made.
      write_atomically(folder / results::kResultsFile, read_bytes(folder / results::kResultsFile));
    } else {
      save();
    }
    try {
      errors = load_and_sweep(plan, workload, rounds, writer, file.timing, options.progress);
    } catch (const std::exception&) {
      save();
      if (file.timing.answers > 0) options.note("saved; the same command carries on from here");
      throw;
    }
  }
  file.complete = true;
  return {.study = save(), .errors = errors};
}

}  // namespace

RunResult run_study(Config config, const RunOptions& options) {
  resolve_machine(config);
  const model::Bundle bundle(model::resolve_bundle(config.model));
  return run_plan(Plan(config, bundle, /*checks_every_sample=*/false), options);
}

}  // namespace kvbench::run

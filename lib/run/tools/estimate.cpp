#include "run/tools/estimate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>
#include <tuple>

#include "base/errors.h"
#include "base/stopwatch.h"
#include "engine/measure/forecast.h"
#include "engine/measure/peak_memory.h"
#include "results/analysis/display.h"
#include "results/record/json_fields.h"
#include "run/sweep/jobs.h"

namespace kvbench::run {
namespace {

// Within this factor, time is close enough to linear in a context's length.
constexpr double kAlikeLengths = 1.3;
// Shared by all probes: shorter ones are repeated, to see through noise.
constexpr double kLeastProbeSeconds = 1;
// Real answers show where answers end. They may take this share of a run's time,
constexpr double kMostSampledShare = 0.125;
constexpr double kUsualSampledShare = 0.04;
// and are worth it only if decoding has this share.
constexpr double kNotableDecodeShare = 0.2;

// A group's missing work.
struct Work {
  size_t group = 0;
  int64_t tokens = 0;  // of its context
  int64_t lines = 0;
  int64_t steps = 0;  // of decoding, over all lines, if they reach their limit
  bool may_end_early = false;
};

// OrderedMap that cost about the same.
using Kind = std::vector<Work>;

Work work_of(const Plan& plan, const Workload& workload, size_t index,
             const results::RecordIndex& stored) {
  const ContextGroup& group = plan.groups()[index];
  Work work{.group = index};
  for (const InputDigest& input : workload.inputs[index]) {
    work.tokens = std::max(work.tokens, input.context_tokens);
    work.may_end_early |= input.may_end_early;
    for (int64_t repeat = 0; repeat < plan.repeats(group); ++repeat) {
      const int64_t lines = std::ssize(missing_cells(plan, group, input, repeat, stored));
      work.lines += lines;
      work.steps += lines * (input.answer_length - 1);
    }
  }
  return work;
}

// Any first few of a kind are then spread evenly over its subtasks.
void interleave(Kind& kind) {
  std::ranges::sort(kind, {}, [](const Work& work) {
    return std::fmod(static_cast<double>(work.group) * std::numbers::phi, 1);
  });
}

std::vector<Kind> sort_into_kinds(const Plan& plan, std::vector<Work> all) {
  std::ranges::stable_sort(all, {}, &Work::tokens);
  std::vector<Kind> kinds;
  std::map<std::tuple<size_t, text::Protocol, int>, size_t> longest;
  for (const Work& work : all) {
    const ContextGroup& group = plan.groups()[work.group];
    const int size = std::bit_width(static_cast<uint64_t>(work.lines));
    size_t& kind =
        longest.try_emplace({group.task, group.protocol, size}, kinds.size()).first->second;
    if (kind < kinds.size() && work.tokens > kAlikeLengths * kinds[kind].front().tokens) {
      kind = kinds.size();
    }
    if (kind == kinds.size()) kinds.emplace_back();
    kinds[kind].push_back(work);
  }
  std::ranges::for_each(kinds, interleave);
  return kinds;
}

// From the times of a kind's first contexts to those of all.
engine::Forecast for_whole_kind(engine::Forecast part, const Kind& kind) {
  const auto factor = [&](int64_t Work::* amount) {
    double probed = 0;
    double all = 0;
    for (int64_t index = 0; index < std::ssize(kind); ++index) {
      all += static_cast<double>(kind[index].*amount);
      if (index + 1 == part.contexts) probed = all;
    }
    return probed > 0 ? all / probed : 1;
  };
  part.prompt_seconds *= factor(&Work::tokens);
  part.decode_seconds *= factor(&Work::steps);
  return part;
}

double seconds_of(const engine::Forecast& times) {
  return times.prompt_seconds + times.decode_seconds;
}

// How many contexts to answer in full: whole waves, or none.
int64_t contexts_to_sample(const Kind& kind, const engine::Forecast& most) {
  const auto waves = static_cast<double>(kind.size()) / static_cast<double>(most.contexts);
  if (std::ranges::none_of(kind, &Work::may_end_early) || waves * kMostSampledShare < 1 ||
      most.decode_seconds < kNotableDecodeShare * seconds_of(most)) {
    return 0;
  }
  // A long run should not get a long dry run.
  constexpr int64_t kMostWaves = 4;
  return most.contexts * std::clamp<int64_t>(waves * kUsualSampledShare, 1, kMostWaves);
}

class Estimator {
 public:
  Estimator(const Plan& plan, const Workload& workload, const results::RecordIndex& stored)
      : plan_(&plan),
        workload_(&workload),
        stored_(&stored),
        model_(model::load_model(plan.bundle(), plan.config().machine)),
        peak_(engine::peak_memory(*model_)) {}

  void add(const Kind& kind, double least_seconds, RunEstimate& estimate) {
    const engine::EngineOptions options = plan_->config().engine_options();
    engine::restart_peak_memory(*model_);
    const engine::Forecast most = for_whole_kind(
        engine::forecast_wave(*model_, options, jobs_of(kind, std::ssize(kind)), least_seconds),
        kind);
    note_peak(most.bytes_not_probed);
    double seconds = seconds_of(most);
    double most_seconds = seconds;
    if (const int64_t contexts = contexts_to_sample(kind, most); contexts > 0) {
      const engine::Forecast real =
          for_whole_kind(engine::measure_jobs(*model_, options, jobs_of(kind, contexts)), kind);
      note_peak(0);
      seconds = seconds_of(real);
      most_seconds = real.prompt_seconds + std::max(real.decode_seconds, most.decode_seconds);
    }
    estimate.seconds += seconds;
    estimate.most_seconds += most_seconds;
    estimate.peak_resident_bytes = peak_.resident;
    estimate.peak_device_bytes = peak_.device;
    const std::string warning = "a cell failed in the probe, so its cost is missing: " + most.error;
    if (!most.error.empty() && std::ranges::count(estimate.warnings, warning) == 0) {
      estimate.warnings.push_back(warning);
    }
  }

 private:
  [[nodiscard]] engine::JobSource jobs_of(const Kind& kind, int64_t contexts) const {
    return [this, &kind, contexts, next = int64_t{0}]() mutable {
      std::vector<engine::Job> jobs;
      if (next == contexts) return jobs;
      for (PlannedJob& planned : plan_jobs(*plan_, *workload_, kind[next++].group, *stored_)) {
        jobs.push_back(std::move(planned.job));
      }
      return jobs;
    };
  }

  void note_peak(int64_t further_cache) {
    engine::PeakMemory peak = engine::peak_memory(*model_);
    (peak.device ? *peak.device : peak.resident) += further_cache;
    peak_ = {std::max(peak_.resident, peak.resident), std::max(peak_.device, peak.device)};
  }

  const Plan* plan_;
  const Workload* workload_;
  const results::RecordIndex* stored_;
  std::shared_ptr<const model::Model> model_;
  engine::PeakMemory peak_;
};

RunEstimate estimate_plan(const Plan& plan, const RunOptions& options, const Stopwatch& watch) {
  const Workload workload = list_workload(plan, options.shard.value_or(results::Shard{}));
  const results::RecordIndex stored =
      options.fresh ? results::RecordIndex() : results::RecordIndex(options.folder(plan.config()));
  const RemainingWork remaining = find_remaining_work(plan, workload, stored);
  RunEstimate estimate{.stored_answers = remaining.stored,
                       .missing_answers = remaining.missing,
                       .missing_contexts = std::ssize(remaining.groups),
                       .warnings = workload.warnings};
  for (const StudyCell& cell : plan.config().cells) estimate.cells.push_back(cell.id);
  estimate.seconds = estimate.most_seconds = watch.seconds();
  if (remaining.missing == 0) return estimate;

  Estimator estimator(plan, workload, stored);
  // The run checks and loads just as this has.
  estimate.seconds = estimate.most_seconds = watch.seconds();
  std::vector<Work> all;
  all.reserve(remaining.groups.size());
  for (const size_t group : remaining.groups) all.push_back(work_of(plan, workload, group, stored));
  const std::vector<Kind> kinds = sort_into_kinds(plan, std::move(all));
  options.note(fmt::format("probing {} of context", results::counted(std::ssize(kinds), "kind")));
  for (const Kind& kind : kinds) {
    estimator.add(kind, kLeastProbeSeconds / static_cast<double>(kinds.size()), estimate);
  }
  return estimate;
}

}  // namespace

RunEstimate estimate_run(Config config, const RunOptions& options) {
  for (const StudyCell& cell : config.cells) {
    const std::string& fault = cell.cell.press.fault;
    if (!fault.empty()) throw InputError("{}: {}: {}", config.file, cell.place, fault);
  }
  resolve_machine(config);
  const std::filesystem::path file = model::resolve_bundle(config.model);
  const Stopwatch watch;  // from after an export, which the run need not repeat
  const model::Bundle bundle(file);
  return estimate_plan(Plan(config, bundle), options, watch);
}

std::string to_text(const RunEstimate& estimate) {
  std::string text =
      fmt::format("{}:\n  {}\n\nanswers  {} done, {} to do on {}\n",
                  results::counted(std::ssize(estimate.cells), "cell"),
                  fmt::join(estimate.cells, "\n  "), estimate.stored_answers,
                  estimate.missing_answers, results::counted(estimate.missing_contexts, "context"));
  if (!estimate.peak_resident_bytes) return text;
  text += "time     about ";
  if (estimate.seconds < estimate.most_seconds)
    text += results::seconds_text(estimate.seconds) + ", or ";
  text +=
      results::seconds_text(estimate.most_seconds) + " if every answer reaches max_new_tokens\n";
  text +=
      fmt::format("memory   about {} resident", results::bytes_text(*estimate.peak_resident_bytes));
  if (const std::optional<int64_t> bytes = estimate.peak_device_bytes) {
    text += fmt::format(", and {} on the GPU", results::bytes_text(*bytes));
  }
  return text + '\n';
}

Json to_json(const RunEstimate& estimate) {
  return {{"cells", estimate.cells},
          {"stored_answers", estimate.stored_answers},
          {"missing_answers", estimate.missing_answers},
          {"missing_contexts", estimate.missing_contexts},
          {"seconds", estimate.seconds},
          {"most_seconds", estimate.most_seconds},
          {"peak_resident_bytes", results::field_json(estimate.peak_resident_bytes)},
          {"peak_device_bytes", results::field_json(estimate.peak_device_bytes)},
          {"warnings", estimate.warnings}};
}

}  // namespace kvbench::run

#include "run/tools/estimate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>
#include <span>
#include <tuple>

#include "base/errors.h"
#include "base/stopwatch.h"
#include "engine/engine.h"
#include "engine/measure/peak_memory.h"
#include "results/analysis/display.h"
#include "results/record/json_fields.h"
#include "run/sweep/jobs.h"
#include "run/sweep/rounds.h"

namespace kvbench::run {
namespace {

// Within this factor, time is close enough to linear in a context's length.
constexpr double kAlikeLengths = 1.5;
// The first probe also warms up the model, so it is run again if it took less than this.
constexpr double kLongestRepeatedProbe = 20;
// A second probe finds where answers really end. It is worth its time only if the kind fills this
// many batches, and if decoding takes this share of the time.
constexpr int64_t kFewestBatches = 8;
constexpr double kNotableDecodeShare = 0.2;

// A group's missing work.
struct Work {
  size_t group = 0;
  const Lacking* lacking = nullptr;
  int64_t tokens = 0;  // in its context
  int64_t answers = 0;
  int64_t steps = 0;  // of decoding, summed over answers that all reach their limit
  bool may_end_early = false;
};

// Groups that cost about the same, so that one batch of them stands for all.
using Kind = std::vector<Work>;

Work work_of(const Plan& plan, const Workload& workload, size_t index, const Lacking& lacking,
             const results::RecordIndex& stored) {
  const ContextGroup& group = plan.groups()[index];
  Work work{.group = index, .lacking = &lacking};
  for (const std::span<const InputDigest> turns : by_input(workload.inputs[index])) {
    int64_t cells = 0;
    for (int64_t repeat = 0; repeat < plan.repeats(group); ++repeat) {
      cells += std::ssize(missing_cells(plan, workload, index, turns, repeat, lacking, stored));
    }
    for (const InputDigest& turn : turns) {
      work.tokens = std::max(work.tokens, turn.context_tokens);
      work.may_end_early |= turn.may_end_early;
      work.answers += cells;
      work.steps += cells * (turn.answer_length - 1);
    }
  }
  return work;
}

// Orders a kind so that its first few groups are spread evenly over its subtasks.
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
    const int size = std::bit_width(static_cast<uint64_t>(work.answers));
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

// Makes each answer run for an eighth of its limit, but for 16 to 512 steps, and returns how many
// steps that is. max_new_tokens stays, because the engine sizes its batches by it.
int64_t cut_short(engine::Decoding& decoding) {
  const int64_t limit = decoding.most_tokens();
  const int64_t tokens = std::min(limit, std::clamp<int64_t>(limit / 8, 16, 512) + 1);
  if (!decoding.continuation.empty()) decoding.continuation.resize(tokens);
  decoding.ignore_eos = true;
  decoding.stop = [tokens](std::span<const Token> answer) { return std::ssize(answer) >= tokens; };
  return tokens - 1;
}

// What one real batch took, with its times scaled up to the whole kind.
struct Probe {
  int64_t contexts = 0;
  double prompt_seconds = 0;  // all but the decoding steps
  double decode_seconds = 0;
  int64_t uncounted_bytes = 0;  // the cache that answers would have added had they not been cut
  std::string error;            // of some cell, whose cost is then missing

  [[nodiscard]] double seconds() const { return prompt_seconds + decode_seconds; }
};

class Estimator {
 public:
  Estimator(const Plan& plan, const Workload& workload, const results::RecordIndex& stored)
      : plan_(&plan),
        workload_(&workload),
        stored_(&stored),
        model_(model::load_model(plan.bundle(), plan.config().machine)) {}

  void add(const Kind& kind, RunEstimate& estimate) {
    const Stopwatch watch;
    Probe most = probe(kind, /*to_limit=*/true);
    if (!std::exchange(is_warm_, true) && watch.seconds() < kLongestRepeatedProbe) {
      most = probe(kind, /*to_limit=*/true);
    }
    Probe real = most;
    if (std::ranges::any_of(kind, &Work::may_end_early) &&
        std::ssize(kind) >= kFewestBatches * most.contexts &&
        most.decode_seconds >= kNotableDecodeShare * most.seconds()) {
      real = probe(kind, /*to_limit=*/false);
    }
    estimate.seconds += real.seconds();
    estimate.most_seconds += std::max(real.seconds(), most.seconds());

    engine::PeakMemory peak = engine::peak_memory(*model_);
    (peak.device ? *peak.device : peak.resident) += most.uncounted_bytes;
    estimate.peak_resident_bytes =
        std::max(estimate.peak_resident_bytes.value_or(0), peak.resident);
    estimate.peak_device_bytes = std::max(estimate.peak_device_bytes, peak.device);
    const std::string warning = "a cell failed in the probe, so its cost is missing: " + most.error;
    if (!most.error.empty() && std::ranges::count(estimate.warnings, warning) == 0) {
      estimate.warnings.push_back(warning);
    }
  }

 private:
  // Submits the kind's contexts until the engine decodes a batch. With `to_limit`, the times are
  // those of answers that all reach max_new_tokens.
  [[nodiscard]] Probe probe(const Kind& kind, bool to_limit) const {
    Probe probe;
    const Stopwatch watch;
    double last_token = 0;
    // Counts the time since the last token as decoding, up to `at_most` seconds.
    const auto note_token = [&](double at_most) {
      const double before = std::exchange(last_token, watch.seconds());
      probe.decode_seconds += std::min(at_most, last_token - before);
    };
    bool has_answered = false;
    int64_t cut_steps = 0;
    const auto watch_steps = [&](engine::Decoding& decoding, int64_t cells) {
      if (to_limit) cut_steps += cut_short(decoding) * cells;
      // This also sees the uncompressed answer that diagnostics decode, which has no outcome.
      decoding.stop = [&note_token,
                       stop = std::move(decoding.stop)](std::span<const Token> answer) {
        note_token(answer.size() > 1 ? HUGE_VAL : 0);
        return stop && stop(answer);
      };
    };
    engine::Engine engine(*model_, plan_->config().engine_options());
    for (; probe.contexts < std::ssize(kind) && !has_answered; ++probe.contexts) {
      const Work& work = kind[probe.contexts];
      for (PlannedJob& planned :
           plan_jobs(*plan_, *workload_, work.group, *work.lacking, *stored_)) {
        for (engine::Request& request : planned.job.requests) {
          watch_steps(request.decoding, std::ssize(request.cells));
          for (engine::LaterTurn& turn : request.later_turns) {
            watch_steps(turn.decoding, std::ssize(request.cells));
          }
        }
        planned.job.on_outcome = [&](size_t /*request*/, size_t /*cell*/, const auto& outcome) {
          note_token(outcome.decode_seconds);
          has_answered = true;
          if (!outcome.error.empty()) probe.error = outcome.error;
        };
        engine.submit(std::move(planned.job));
      }
    }
    engine.flush();

    const auto sum = [](std::span<const Work> groups, int64_t Work::* amount) {
      int64_t total = 0;
      for (const Work& work : groups) total += work.*amount;
      return std::max<int64_t>(total, 1);
    };
    const auto probed = std::span(kind).first(probe.contexts);
    const int64_t planned_steps = sum(probed, &Work::steps);
    const int64_t steps = cut_steps > 0 ? cut_steps : planned_steps;
    probe.prompt_seconds = (watch.seconds() - probe.decode_seconds) *
                           static_cast<double>(sum(kind, &Work::tokens)) /
                           static_cast<double>(sum(probed, &Work::tokens));
    probe.decode_seconds *=
        static_cast<double>(sum(kind, &Work::steps)) / static_cast<double>(steps);
    probe.uncounted_bytes = std::clamp<int64_t>(
        engine::full_cache_bytes(*model_, planned_steps - steps), 0, engine.most_claimed_bytes());
    return probe;
  }

  const Plan* plan_;
  const Workload* workload_;
  const results::RecordIndex* stored_;
  std::shared_ptr<const model::Model> model_;
  bool is_warm_ = false;
};

RunEstimate estimate_plan(const Plan& plan, const RunOptions& options, const Stopwatch& watch) {
  const std::filesystem::path folder = options.folder(plan.config());
  const Workload workload =
      list_workload(plan, options.shard.value_or(results::Shard{}), options.fresh ? "" : folder);
  const results::RecordIndex stored =
      options.fresh ? results::RecordIndex() : results::RecordIndex(folder);
  const RemainingWork remaining = find_remaining_work(plan, workload, stored);
  const Rounds rounds(plan, workload, remaining, stored);
  const std::map<size_t, Lacking> lacking = rounds.all();
  RunEstimate estimate{.stored_answers = rounds.done(),
                       .missing_answers = rounds.missing(),
                       .missing_contexts = std::ssize(lacking),
                       .warnings = workload.warnings};
  for (const StudyCell& cell : plan.config().cells) estimate.cells.push_back(cell.id);
  estimate.seconds = estimate.most_seconds = watch.seconds();
  if (lacking.empty()) return estimate;
  if (plan.config().precision) {
    estimate.warnings.emplace_back(
        "the answers and the time are upper bounds, since cells that reach the precision stop "
        "early");
  }

  Estimator estimator(plan, workload, stored);
  // The run will take as long as this did to check the samples and load the model.
  estimate.seconds = estimate.most_seconds = watch.seconds();
  std::vector<Work> all;
  all.reserve(lacking.size());
  for (const auto& [group, own] : lacking)
    all.push_back(work_of(plan, workload, group, own, stored));
  const std::vector<Kind> kinds = sort_into_kinds(plan, std::move(all));
  options.note(fmt::format("timing one batch for each of {} of context",
                           results::counted(std::ssize(kinds), "kind")));
  for (const Kind& kind : kinds) estimator.add(kind, estimate);
  return estimate;
}

}  // namespace

RunEstimate estimate_run(Config config, const RunOptions& options) {
  resolve_machine(config);
  const std::filesystem::path file = model::resolve_bundle(config.model);
  const Stopwatch watch;  // It starts after any export, which the run need not repeat.
  const model::Bundle bundle(file);
  return estimate_plan(Plan(config, bundle, /*checks_every_sample=*/false), options, watch);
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

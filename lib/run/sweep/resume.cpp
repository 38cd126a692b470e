#include "run/sweep/resume.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "results/analysis/display.h"
#include "results/folder/results_file.h"
#include "run/sweep/rescore.h"

namespace kvbench::run {
namespace {

bool is_from_first_release(const results::Record& record) {
  return !contains(record.description, R"("stop_ids")");
}

// kvbench 0.1 let a stop text end a thinking trace, dropped the trace's tags where they are special
// tokens, and let LongBench's summaries end before they began.
bool was_made_wrongly(const Plan& plan, const InputDigest& input, const results::Record& record) {
  if (!is_from_first_release(record) || record.cell.metric == results::kPerplexityMetric)
    return false;
  const std::string& text = record.prediction;
  if (input.forbids_empty_answer && text.empty()) return true;
  const text::Tokenizer& tokenizer = plan.bundle().tokenizer();
  if ((input.starts_in_trace || plan.config().thinking) &&
      tokenizer.decode(tokenizer.encode(kTraceClosing)).empty()) {
    return true;
  }
  if (record.finish_reason != "stop") return false;
  if (contains(text, kTraceClosing))
    return leaves_trace_open(text) || trim(answer_in(text)).empty();
  return input.starts_in_trace || leaves_trace_open(text);
}

// kvbench 0.1 still held the entries that had left a sliding window, but did not count their bytes.
bool has_too_few_bytes(const Plan& plan, const results::Record& record) {
  const auto has_expired = [&](const model::LayerSpec& layer) {
    return layer.expired_before(record.context_tokens + record.new_tokens) > 0;
  };
  return is_from_first_release(record) &&
         std::ranges::any_of(plan.bundle().manifest().layers, has_expired);
}

// An answer that failed counts as absent, so that it is tried again.
std::optional<results::Record> stored_answer(const results::Record& planned, int64_t repeat,
                                             const results::RecordIndex& records) {
  std::optional<results::Record> stored =
      records.find(planned.cell, planned.sample_id, repeat, planned.turn);
  if (stored && !stored->ok()) stored.reset();
  return stored;
}

// Calls `visit` with each planned record of an input, with the stored one if there is one, and with
// the index of its cell.
void visit_records(const Plan& plan, const ContextGroup& group, const InputDigest& input,
                   const results::RecordIndex& records, const auto& visit) {
  const std::vector<StudyCell>& cells = plan.config().cells;
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    if (!is_planned(cells[cell], input)) continue;
    const results::Record planned = planned_record(plan, group, input, cells[cell]);
    for (int64_t repeat = 0; repeat < plan.repeats(group); ++repeat) {
      visit(planned, stored_answer(planned, repeat, records), cell);
    }
  }
}

bool is_finished(const Plan& plan, const InputDigest& input, const results::Record& planned,
                 const std::optional<results::Record>& stored) {
  return stored && results::has_diagnostics(stored->fingerprint, planned.fingerprint) &&
         !was_made_wrongly(plan, input, *stored);
}

// What results.json says about the records that the folder's last run left.
class LastRun {
 public:
  explicit LastRun(const results::ResultsFile& file)
      : settings_(file.settings()), samples_(file.samples) {
    for (const results::PlannedCell& cell : file.plan) {
      revisions_[results::cell_key(cell.info)] = cell.scorer_revision;
    }
  }

  [[nodiscard]] const results::Description& settings() const { return settings_; }

  // A record is not rewritten if a new scorer leaves its score the same. Only results.json then
  // shows that it was checked.
  [[nodiscard]] results::Mismatches changes_since(const results::Record& stored,
                                                  const results::Record& planned) const {
    results::Mismatches changes = run::changes_since(stored, planned, settings_);
    const auto checked = revisions_.find(results::cell_key(stored.cell));
    if (!changes.empty() && checked != revisions_.end() && !samples_.leaves_out(stored) &&
        std::to_string(checked->second) == results::description_of(planned).at("scorer_revision")) {
      std::erase_if(changes,
                    [](const results::Mismatch& part) { return part.key == "scorer_revision"; });
    }
    return changes;
  }

 private:
  results::Description settings_;
  results::SampleFilter samples_;
  std::map<std::string, int64_t> revisions_;  // by cell_key
};

[[noreturn]] void refuse(const Plan& plan, const results::Record& stored,
                         const results::Record& planned, const LastRun& last_run,
                         const results::RecordIndex& records) {
  // Some config keys reach a record only through its prompt. Comparing the configs can name them.
  results::Description before = results::description_of(stored);
  before.insert(last_run.settings().begin(), last_run.settings().end());
  results::Description after = results::description_of(planned);
  after.merge(results::settings_in(resolved_config(plan.config()), Json()));
  results::Mismatches changes = last_run.changes_since(stored, planned);
  for (const results::Mismatch& detailed : results::mismatches(before, after)) {
    const auto change = std::ranges::find(changes, detailed.key, &results::Mismatch::key);
    if (change != changes.end()) *change = detailed;
  }
  // A new scorer would only have scored the answer again, so it is not why the run stops.
  if (!results::needs_only_rescoring(changes)) {
    std::erase_if(changes,
                  [](const results::Mismatch& part) { return part.key == "scorer_revision"; });
  }
  throw InputError(
      "{}: {} changed since cell {} answered sample {}{}. Choose another --output, or pass --fresh "
      "to move the old results aside",
      (records.folder() / results::kPredictionsFile).string(), results::mismatch_names(changes),
      stored.cell.cell_id,
      stored.turn == 0 ? stored.sample_id
                       : fmt::format("{}, turn {}", stored.sample_id, stored.turn),
      results::mismatch_details(changes));
}

results::Record scored_again(const tasks::Task& task, const SampleInput& input,
                             const results::Record& planned, results::Record record) {
  const tasks::Sample& sample = *input.sample;
  if (input.prompt.in_trace)
    record.prediction = with_open_trace_marked(std::move(record.prediction));
  record.answers = sample.answers;
  for (const auto& [name, value] : sample.metrics) record.metrics[name] = value;
  results::Record scored = record;
  score_again(task, scored);
  scored.metrics.insert(sample.metrics.begin(), sample.metrics.end());
  // The rest of the description stays as it is, since it tells how the answer was made.
  results::Description description =
      results::description_in(Json::parse(record.description, nullptr, false));
  const results::Description wanted = results::description_of(planned);
  for (const char* key : {"answers", "metrics", "scorer_revision"})
    description[key] = wanted.at(key);
  scored.description = dump_json(description);
  return scored;
}

}  // namespace

std::vector<size_t> missing_cells(const Plan& plan, const Workload& workload, size_t group,
                                  std::span<const InputDigest> turns, int64_t repeat,
                                  const Lacking& lacking, const results::RecordIndex& records) {
  const ContextGroup& samples = plan.groups()[group];
  std::vector<size_t> missing;
  for (size_t index = 0; index < plan.config().cells.size(); ++index) {
    const StudyCell& cell = plan.config().cells[index];
    // A stored record is read again only if the count does not tell which repeats are lacking.
    const auto is_missing = [&](const InputDigest& turn) {
      const int64_t repeats = lacking[&turn - workload.inputs[group].data()][index];
      return repeats == plan.repeats(samples) ||
             (repeats > 0 && !finished_record(plan, samples, turn, cell, repeat, records));
    };
    if (std::ranges::any_of(turns, is_missing)) missing.push_back(index);
  }
  return missing;
}

std::optional<results::Record> finished_record(const Plan& plan, const ContextGroup& group,
                                               const InputDigest& input, const StudyCell& cell,
                                               int64_t repeat,
                                               const results::RecordIndex& records) {
  const results::Record planned = planned_record(plan, group, input, cell);
  std::optional<results::Record> stored = stored_answer(planned, repeat, records);
  if (!is_finished(plan, input, planned, stored)) stored.reset();
  return stored;
}

RemainingWork find_remaining_work(const Plan& plan, const Workload& workload,
                                  const results::RecordIndex& records) {
  const LastRun last_run(results::previous_results_file(records.folder()));
  RemainingWork remaining;
  int64_t of_other_builds = 0;
  int64_t made_wrongly = 0;
  int64_t undercounted = 0;
  for (const size_t index : workload.groups) {
    check_interrupt();
    Lacking& lacking = remaining.lacking[index];
    bool needs_scoring = false;
    for (const InputDigest& input : workload.inputs[index]) {
      std::vector<int16_t>& repeats = lacking.emplace_back(plan.config().cells.size());
      const auto tally = [&](const results::Record& planned,
                             const std::optional<results::Record>& stored, size_t cell) {
        if (const results::Mismatches changes =
                stored ? last_run.changes_since(*stored, planned) : results::Mismatches();
            !changes.empty()) {
          if (!results::needs_only_rescoring(changes) ||
              planned.cell.metric == results::kPerplexityMetric) {
            refuse(plan, *stored, planned, last_run, records);
          }
          needs_scoring = true;
        }
        const bool is_done = is_finished(plan, input, planned, stored);
        if (!is_done) ++repeats[cell];
        if (is_done && stored->build != planned.build) ++of_other_builds;
        if (is_done && has_too_few_bytes(plan, *stored)) ++undercounted;
        if (stored && was_made_wrongly(plan, input, *stored)) ++made_wrongly;
      };
      visit_records(plan, plan.groups()[index], input, records, tally);
    }
    if (needs_scoring) remaining.groups_to_score.push_back(index);
  }
  if (of_other_builds > 0) {
    remaining.warnings.push_back(
        fmt::format("{} answers were made by another build of kvbench; --fresh makes them again",
                    of_other_builds));
  }
  if (undercounted > 0) {
    remaining.warnings.push_back(fmt::format(
        "kvbench 0.1 counted too few bytes in the sliding windows of {}; their scores hold, but "
        "run with --fresh before you report sizes",
        results::counted(undercounted, "answer")));
  }
  if (made_wrongly > 0) {
    remaining.warnings.push_back(fmt::format(
        "made again: {} that kvbench 0.1 ended too early, or whose thinking trace it did not mark",
        results::counted(made_wrongly, "answer")));
  }
  return remaining;
}

std::string score_outdated(const Plan& plan, const Workload& workload,
                           const RemainingWork& remaining, results::RecordWriter& records) {
  int64_t scored = 0;
  int64_t changed = 0;
  results::Mismatches causes;
  for (const size_t index : remaining.groups_to_score) {
    const ContextGroup& group = plan.groups()[index];
    const std::vector<SampleInput> inputs = plan.inputs(group);
    std::vector<const SampleInput*> turns;
    for (const SampleInput& input : inputs) {
      for (size_t turn = 0; turn < input.turns(); ++turn) turns.push_back(&input.at(turn));
    }
    for (size_t member = 0; member < turns.size(); ++member) {
      const auto score = [&](const results::Record& planned,
                             const std::optional<results::Record>& stored, size_t /*cell*/) {
        check_interrupt();
        if (!stored) return;
        const results::Mismatches changes = changes_since(*stored, planned);
        if (changes.empty()) return;
        if (changes.size() > causes.size()) causes = changes;
        const results::Record record =
            scored_again(*plan.config().tasks[group.task], *turns[member], planned, *stored);
        ++scored;
        if (record.score != stored->score) ++changed;
        // A record that stays the same is not rewritten, since results.json gives the new revision.
        results::Record same = *stored;
        same.description = record.description;
        if (record != same) records.append(record);
      };
      visit_records(plan, group, workload.inputs[index].at(member), records, score);
    }
  }
  return fmt::format(
      "{} changed, so {} scored again; {} of the scores changed", results::mismatch_text(causes),
      results::counted(scored, "stored answer") + (scored == 1 ? " was" : " were"), changed);
}

}  // namespace kvbench::run

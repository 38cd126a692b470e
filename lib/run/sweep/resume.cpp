#include "run/sweep/resume.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/json.h"
#include "base/scan.h"
#include "base/trace.h"
#include "base/utf8.h"
#include "results/analysis/display.h"
#include "results/folder/results_file.h"
#include "run/sweep/rescore.h"

namespace kvbench::run {
namespace {

bool is_from_first_release(const results::Record& line) {
  return !contains(line.description, R"("stop_ids")");
}

// kvbench 0.1 let a stop text end a thinking trace, dropped the trace's tags where they are special
// tokens, and let LongBench's summaries end before they began.
bool was_made_wrongly(const Plan& plan, const TrialDigest& trial, const results::Record& line) {
  if (!is_from_first_release(line) || line.cell.metric == results::kPerplexityMetric) return false;
  const std::string& text = line.prediction;
  if (trial.forbids_empty_answer && text.empty()) return true;
  const text::Tokenizer& tokenizer = plan.bundle().tokenizer();
  if ((trial.starts_in_trace || plan.config().thinking) &&
      tokenizer.decode(tokenizer.encode(kTraceClosing)).empty()) {
    return true;
  }
  if (line.finish_reason != "stop") return false;
  if (contains(text, kTraceClosing))
    return leaves_trace_open(text) || trim(answer_in(text)).empty();
  return trial.starts_in_trace || leaves_trace_open(text);
}

// kvbench 0.1 left entries that had passed out of a sliding window out of the bytes, but held them.
bool has_too_few_bytes(const Plan& plan, const results::Record& line) {
  const auto has_expired = [&](const model::LayerSpec& layer) {
    return layer.expired_before(line.context_tokens + line.new_tokens) > 0;
  };
  return is_from_first_release(line) &&
         std::ranges::any_of(plan.bundle().manifest().layers, has_expired);
}

using Visit =
    std::function<void(const results::Record& planned, std::optional<results::Record> stored)>;

// The stored line is absent if it is an error.
void visit_lines(const Plan& plan, const Group& group, const TrialDigest& trial,
                 const StudyCell& cell, int64_t repeat, const results::StoredLines& store,
                 const Visit& visit) {
  if (!is_planned(cell, trial)) return;
  const results::Record planned = planned_line(plan, group, trial, cell);
  std::optional<results::Record> stored = store.find(planned.cell, planned.sample_id, repeat);
  if (stored && !stored->ok()) stored.reset();
  visit(planned, std::move(stored));
}

void visit_lines(const Plan& plan, const Group& group, const TrialDigest& trial,
                 const results::StoredLines& store, const Visit& visit) {
  for (int64_t repeat = 0; repeat < plan.repeats(group); ++repeat) {
    for (const StudyCell& cell : plan.config().cells) {
      visit_lines(plan, group, trial, cell, repeat, store, visit);
    }
  }
}

bool is_finished(const Plan& plan, const TrialDigest& trial, const results::Record& planned,
                 const std::optional<results::Record>& stored) {
  return stored && results::has_diagnostics(stored->fingerprint, planned.fingerprint) &&
         !was_made_wrongly(plan, trial, *stored);
}

// What the folder's results.json says. A damaged one says nothing, and is written anew.
class LastRun {
 public:
  explicit LastRun(const std::filesystem::path& folder) {
    if (folder.empty() || !holds_data(folder / results::kResultsFile)) return;
    const Json results = Json::parse(read_bytes(folder / results::kResultsFile), nullptr,
                                     /*allow_exceptions=*/false);
    settings_ = results::settings_in(results);
    try {
      samples_ = results::SampleFilter(results::sample_lists_in(results));
      for (const results::PlannedCell& cell : results::plan_in(results))
        revisions_[results::cell_key(cell.info)] = cell.scorer_revision;
    } catch (const InputError&) {
      revisions_.clear();
    }
  }

  [[nodiscard]] const results::Description& settings() const { return settings_; }

  // A line whose score a new scorer left as it was is not written again.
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
                         const results::StoredLines& store) {
  // A line holds no key of the config that changes it only through its prompt. The configs do.
  results::Description before = results::description_of(stored);
  before.insert(last_run.settings().begin(), last_run.settings().end());
  results::Description after = results::description_of(planned);
  after.merge(results::settings_in({{"config", resolved_config(plan.config())}}));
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
      (store.folder() / results::kRecordFile).string(), results::mismatch_names(changes),
      stored.cell.cell_id, stored.sample_id, results::mismatch_details(changes));
}

results::Record scored_again(const tasks::Task& task, const Trial& trial,
                             const results::Record& planned, results::Record line) {
  const tasks::Sample& sample = *trial.sample;
  if (trial.prompt.in_trace) line.prediction = with_open_trace_marked(std::move(line.prediction));
  line.answers = sample.answers;
  for (const auto& [name, value] : sample.metrics) line.metrics[name] = value;
  results::Record scored = line;
  score_again(task, scored);
  scored.metrics.insert(sample.metrics.begin(), sample.metrics.end());
  // The rest of the description stays as it is, since it tells how the answer was made.
  results::Description description =
      results::description_in(Json::parse(line.description, nullptr, false));
  const results::Description wanted = results::description_of(planned);
  for (const char* key : {"answers", "metrics", "scorer_revision"})
    description[key] = wanted.at(key);
  scored.description = results::description_json(description);
  return scored;
}

}  // namespace

std::vector<size_t> missing_cells(const Plan& plan, const Group& group, const TrialDigest& trial,
                                  int64_t repeat, const results::StoredLines& store) {
  std::vector<size_t> missing;
  for (size_t index = 0; index < plan.config().cells.size(); ++index) {
    visit_lines(plan, group, trial, plan.config().cells[index], repeat, store,
                [&](const results::Record& planned, const std::optional<results::Record>& stored) {
                  if (!is_finished(plan, trial, planned, stored)) missing.push_back(index);
                });
  }
  return missing;
}

Backlog find_backlog(const Plan& plan, const Survey& survey, const results::StoredLines& store) {
  const LastRun last_run(store.folder());
  Backlog backlog;
  int64_t of_other_builds = 0;
  int64_t made_wrongly = 0;
  int64_t undercounted = 0;
  for (const size_t index : survey.groups) {
    check_interrupt();
    const int64_t missing_before = backlog.missing;
    bool needs_scoring = false;
    for (const TrialDigest& trial : survey.trials[index]) {
      const auto tally = [&](const results::Record& planned,
                             const std::optional<results::Record>& stored) {
        if (const results::Mismatches changes =
                stored ? last_run.changes_since(*stored, planned) : results::Mismatches();
            !changes.empty()) {
          if (!results::needs_only_rescoring(changes) ||
              planned.cell.metric == results::kPerplexityMetric) {
            refuse(plan, *stored, planned, last_run, store);
          }
          needs_scoring = true;
        }
        const bool is_done = is_finished(plan, trial, planned, stored);
        ++(is_done ? backlog.stored : backlog.missing);
        if (is_done && stored->build != planned.build) ++of_other_builds;
        if (is_done && has_too_few_bytes(plan, *stored)) ++undercounted;
        if (stored && was_made_wrongly(plan, trial, *stored)) ++made_wrongly;
      };
      visit_lines(plan, plan.groups()[index], trial, store, tally);
    }
    if (backlog.missing > missing_before) backlog.groups.push_back(index);
    if (needs_scoring) backlog.groups_to_score.push_back(index);
  }
  if (of_other_builds > 0) {
    backlog.warnings.push_back(
        fmt::format("{} answers were made by another build of kvbench; --fresh makes them again",
                    of_other_builds));
  }
  if (undercounted > 0) {
    backlog.warnings.push_back(fmt::format(
        "kvbench 0.1 counted too few bytes in the sliding windows of {}; their scores hold, but "
        "run with --fresh before you report sizes",
        results::counted(undercounted, "answer")));
  }
  if (made_wrongly > 0) {
    backlog.warnings.push_back(fmt::format(
        "made again: {} that kvbench 0.1 ended too early, or whose thinking trace it did not mark",
        results::counted(made_wrongly, "answer")));
  }
  return backlog;
}

std::string score_backlog(const Plan& plan, const Survey& survey, const Backlog& backlog,
                          results::Store& store) {
  int64_t scored = 0;
  int64_t changed = 0;
  results::Mismatches causes;
  for (const size_t index : backlog.groups_to_score) {
    const Group& group = plan.groups()[index];
    const std::vector<Trial> trials = plan.trials(group);
    for (size_t member = 0; member < trials.size(); ++member) {
      const auto score = [&](const results::Record& planned,
                             const std::optional<results::Record>& stored) {
        check_interrupt();
        if (!stored) return;
        const results::Mismatches changes = changes_since(*stored, planned);
        if (changes.empty()) return;
        if (changes.size() > causes.size()) causes = changes;
        const results::Record line =
            scored_again(*plan.config().tasks[group.task], trials[member], planned, *stored);
        ++scored;
        if (line.score != stored->score) ++changed;
        // results.json tells the revision of a line that stays the same.
        results::Record same = *stored;
        same.description = line.description;
        if (line != same) store.append(line);
      };
      visit_lines(plan, group, survey.trials[index][member], store, score);
    }
  }
  return fmt::format(
      "{} changed, so {} scored again; {} of the scores changed", results::mismatch_text(causes),
      results::counted(scored, "stored answer") + (scored == 1 ? " was" : " were"), changed);
}

}  // namespace kvbench::run

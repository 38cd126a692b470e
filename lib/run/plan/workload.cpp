#include "run/plan/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/lists.h"
#include "run/plan/digest_cache.h"
#include "run/plan/study_description.h"

namespace kvbench::run {
namespace {

std::vector<size_t> own_groups(const Plan& plan, const std::vector<SampleSet>& sets) {
  std::set<size_t> groups;
  for (const SampleSet& set : sets) {
    for (const ListedSample& sample : set.samples) {
      if (!sample.is_own) continue;
      for (const size_t group : plan.groups_of_context(sample.group)) groups.insert(group);
    }
  }
  return {groups.begin(), groups.end()};
}

void make_digests(const Plan& plan, size_t index, Workload& workload) {
  std::vector<InputDigest>& digests = workload.inputs[index];
  if (!digests.empty()) return;
  check_interrupt();
  const ContextGroup& group = plan.groups()[index];
  for (const SampleInput& input : plan.inputs(group)) {
    std::ranges::move(digest_turns(plan, group, input), std::back_inserter(digests));
  }
  int64_t outlined = 0;
  for (int64_t member = 0; member < group.count; ++member) {
    outlined += plan.samples(group.task).outline(group.first + member).scored_turns;
  }
  if (outlined != std::ranges::count_if(digests, &InputDigest::is_scored)) {
    throw RunError("sample {} has other turns than its task announced", plan.key(group, 0).id);
  }
}

// Only a perplexity may pass the limit, and all its samples of one length are equally long.
bool set_passes_limit(const Workload& workload, const SampleSet& set) {
  return std::ranges::any_of(workload.inputs[set.first_group], &InputDigest::passes_limit);
}

std::vector<results::PlannedCell> count_records(const Plan& plan, const Workload& workload,
                                                bool only_own) {
  const Config& config = plan.config();
  std::vector<results::PlannedCell> cells;
  for (const SampleSet& set : workload.sets) {
    int64_t turns = 0;
    for (const ListedSample& sample : set.samples) {
      if (sample.is_own || !only_own) turns += sample.outline.scored_turns;
    }
    if (turns == 0) continue;
    const int64_t revision =
        config.tasks[set.task]->subtask_traits(set.first.subtask).scorer_revision;
    for (const size_t index : plan.groups_of_context(set.first_group)) {
      const ContextGroup& group = plan.groups()[index];
      for (size_t cell = 0; cell < config.cells.size(); ++cell) {
        if (only_own && !set.own_cells[cell]) continue;
        if (config.cells[cell].is_baseline() && set_passes_limit(workload, set)) continue;
        cells.push_back({.info = plan.cell_info(group, set.first, config.cells[cell]),
                         .lines = turns * plan.repeats(group),
                         .scorer_revision = revision});
      }
    }
  }
  return cells;
}

// Every sample set of the study gets a list, even if this shard has none of its samples.
std::vector<results::SampleList> list_samples(const Plan& plan, const Workload& workload,
                                              bool only_own) {
  std::vector<results::SampleList> lists;
  for (const SampleSet& set : workload.sets) {
    const ContextGroup& group = plan.groups()[set.first_group];
    const results::CellInfo cell = plan.cell_info(group, set.first, plan.config().cells.front());
    lists.push_back({cell.task, cell.subtask, cell.context_length, plan.repeats(group)});
    for (const ListedSample& sample : set.samples) {
      if (only_own && !sample.is_own) continue;
      lists.back().ids.push_back(sample.id);
      lists.back().turns.push_back(sample.outline.turns);
    }
  }
  return lists;
}

std::vector<std::string> plan_warnings(const Plan& plan, const Workload& workload) {
  const Config& config = plan.config();
  std::vector<std::string> warnings;
  for (const StudyCell& cell : config.cells) {
    for (const std::string& warning : cell.cell.press.warnings) add_once(warning, warnings);
  }
  for (size_t task = 0; task < config.tasks.size(); ++task) {
    for (const std::string& warning : plan.samples(task).warnings()) {
      warnings.push_back(fmt::format("tasks[{}]: {}", task, warning));
    }
  }
  int64_t too_long = 0;
  bool has_later_turns = false;
  for (const SampleSet& set : workload.sets) {
    if (set_passes_limit(workload, set)) too_long += std::ssize(set.samples);
    for (const ListedSample& sample : set.samples) has_later_turns |= sample.outline.turns > 1;
    if (!config.precision || may_stop(plan, set)) continue;
    add_once(fmt::format("tasks[{}]: its score is no percentage, so it takes every sample whatever "
                         "the precision",
                         set.task),
             warnings);
  }
  if (too_long > 0) {
    warnings.push_back(fmt::format(
        "none was not run on the {} samples that pass the model's limit of {} positions, so they "
        "have no uncompressed score to compare with",
        too_long, plan.bundle().manifest().context_limit));
  }
  if (!plan.limit_warning().empty()) warnings.push_back(plan.limit_warning());
  if (config.chat_template.value_or(false) && !plan.bundle().has_chat_template()) {
    warnings.emplace_back("the model has no chat template, so prompts are not framed as a chat");
  }
  if (config.recompress && (!has_later_turns || config.history == "none")) {
    warnings.emplace_back("recompress has no effect, since no turn follows another on one cache");
  }
  int64_t longest = 0;
  for (const std::vector<InputDigest>& group : workload.inputs) {
    for (const InputDigest& input : group) longest = std::max(longest, input.positions);
  }
  std::ranges::move(plan.bundle().warnings(longest, config.sampling.temperature == 0),
                    std::back_inserter(warnings));
  return warnings;
}

}  // namespace

Workload list_workload(const Plan& plan, results::Shard shard, const std::filesystem::path& folder,
                       const std::function<void(std::string_view)>& note) {
  Workload workload{.sets = list_sample_sets(plan, shard)};
  workload.groups = own_groups(plan, workload.sets);
  workload.inputs.resize(plan.groups().size());
  for (const SampleSet& set : workload.sets) {
    for (const size_t group : plan.groups_of_context(set.first_group))
      make_digests(plan, group, workload);
  }
  workload.description = describe_study(plan, workload);
  workload.data = hash_tasks(plan, workload);
  workload.cache_key = digest_cache_key(plan, workload);
  if (!folder.empty() && read_cached_digests(folder, workload)) {
    workload.cache_key.clear();
  } else {
    constexpr size_t kNoticeableWait = 500;
    if (note && workload.groups.size() > kNoticeableWait) {
      note(fmt::format("making and checking {} contexts", workload.groups.size()));
    }
    for (const size_t group : workload.groups) make_digests(plan, group, workload);
  }
  workload.cells = count_records(plan, workload, /*only_own=*/true);
  workload.cells_of_study = count_records(plan, workload, /*only_own=*/false);
  workload.samples = list_samples(plan, workload, /*only_own=*/true);
  workload.samples_of_study = list_samples(plan, workload, /*only_own=*/false);
  workload.warnings = plan_warnings(plan, workload);
  return workload;
}

bool is_planned(const StudyCell& cell, const InputDigest& input) {
  return input.is_scored && !(cell.is_baseline() && input.passes_limit);
}

}  // namespace kvbench::run

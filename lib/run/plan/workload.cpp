#include "run/plan/workload.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/interrupt.h"

namespace kvbench::run {
namespace {

// A context's groups, one for each protocol, stay together.
std::vector<size_t> groups_of(const Plan& plan, results::Shard shard) {
  std::vector<size_t> taken;
  const std::vector<Group>& groups = plan.groups();
  for (size_t index = 0, context = 0; index < groups.size(); ++index) {
    if (index > 0 && (groups[index].task != groups[index - 1].task ||
                      groups[index].first != groups[index - 1].first)) {
      ++context;
    }
    if (shard.takes(static_cast<int64_t>(context))) taken.push_back(index);
  }
  return taken;
}

std::vector<results::PlannedCell> count_lines(const Plan& plan, const Survey& survey,
                                              const std::vector<size_t>& groups) {
  std::vector<results::PlannedCell> cells;
  std::map<std::string, size_t> by_key;
  for (const size_t index : groups) {
    const Group& group = plan.groups()[index];
    for (const TrialDigest& trial : survey.trials[index]) {
      for (const StudyCell& cell : plan.config().cells) {
        if (!is_planned(cell, trial)) continue;
        results::CellInfo info = plan.cell_info(group, trial.sample, cell);
        const auto [known, is_new] = by_key.emplace(results::cell_key(info), cells.size());
        if (is_new) {
          const tasks::TaskTraits traits =
              plan.config().tasks[group.task]->subtask_traits(info.subtask);
          cells.push_back({.info = std::move(info), .scorer_revision = traits.scorer_revision});
        }
        cells[known->second].lines += plan.repeats(group);
      }
    }
  }
  return cells;
}

std::vector<std::string> plan_warnings(const Plan& plan, const Survey& survey) {
  std::vector<std::string> warnings;
  for (const StudyCell& cell : plan.config().cells) {
    for (const std::string& warning : cell.cell.press.warnings) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    }
  }
  for (size_t task = 0; task < plan.config().tasks.size(); ++task) {
    for (const std::string& warning : plan.samples(task).warnings()) {
      warnings.push_back(fmt::format("tasks[{}]: {}", task, warning));
    }
  }
  int64_t too_long = 0;
  for (const auto& group : survey.trials) {
    too_long += std::ranges::count_if(group, &TrialDigest::passes_limit);
  }
  if (too_long > 0) {
    warnings.push_back(fmt::format(
        "none was not run on the {} samples that pass the model's limit of {} positions, so they "
        "have no uncompressed score to compare with",
        too_long, plan.bundle().manifest().context_limit));
  }
  if (std::string warning = plan.limit_warning(); !warning.empty()) {
    warnings.push_back(std::move(warning));
  }
  if (plan.config().chat_template.value_or(false) && !plan.bundle().has_chat_template()) {
    warnings.emplace_back("the model has no chat template, so prompts are not framed as a chat");
  }
  return warnings;
}

// Every task of the study has a list, also if these groups hold none of its samples.
std::vector<results::SampleList> list_samples(const Plan& plan, const Survey& survey,
                                              const std::vector<size_t>& groups) {
  std::vector<results::SampleList> lists;
  std::map<std::tuple<size_t, std::string, int64_t>, size_t> places;
  for (size_t index = 0; index < plan.groups().size(); ++index) {
    const Group& group = plan.groups()[index];
    const bool is_other_protocol = index > 0 && plan.groups()[index - 1].task == group.task &&
                                   plan.groups()[index - 1].first == group.first;
    if (is_other_protocol) continue;
    for (const TrialDigest& trial : survey.trials[index]) {
      const tasks::SampleKey& key = trial.sample;
      const auto [place, is_new] =
          places.try_emplace({group.task, key.subtask, key.context_length}, lists.size());
      if (is_new) {
        const results::CellInfo cell = plan.cell_info(group, key, plan.config().cells.front());
        lists.push_back({cell.task, cell.subtask, cell.context_length, plan.repeats(group)});
      }
      if (std::ranges::binary_search(groups, index)) lists[place->second].ids.push_back(key.id);
    }
  }
  return lists;
}

// The hashes do not depend on the order of the protocols or the presses.
results::Description describe_study(const Plan& plan, const Survey& survey) {
  results::Description description;
  std::map<std::string, uint64_t> sums;
  std::set<std::string> varying;
  const auto add = [&](const std::string& key, const std::string& value, const std::string& owner) {
    if (description.try_emplace(key, value).first->second != value) varying.insert(key);
    sums[key] += Hasher().add(owner).add(value).value();
  };
  for (size_t index = 0; index < plan.groups().size(); ++index) {
    for (const TrialDigest& trial : survey.trials[index]) {
      const results::Record line =
          planned_line(plan, plan.groups()[index], trial, plan.config().cells.front());
      results::Description parts = results::description_of(line);
      parts["sample_id"] = results::hash_value(Hasher().add(line.sample_id));
      parts["task"] = line.cell.subtask;
      parts["context_length"] = std::to_string(trial.sample.context_length);
      parts.erase("press");
      for (const auto& [key, value] : parts) add(key, value, line.sample_id);
    }
  }
  for (const StudyCell& cell : plan.config().cells) {
    add("press",
        results::hash_value(
            Hasher().add(presses::revision_on(plan.bundle().manifest(), cell.cell.press))),
        cell.id);
  }
  for (const std::string& key : varying)
    description[key] = results::hash_value(Hasher().add(sums[key]));
  return description;
}

}  // namespace

Survey survey_plan(const Plan& plan, results::Shard shard) {
  Survey survey;
  int64_t longest = 0;
  for (const Group& group : plan.groups()) {
    check_interrupt();
    std::vector<TrialDigest>& digests = survey.trials.emplace_back();
    for (const Trial& trial : plan.trials(group)) {
      digests.push_back(digest_trial(plan, group, trial));
      longest = std::max(longest, trial.positions());
    }
  }
  survey.groups = groups_of(plan, shard);
  survey.cells = count_lines(plan, survey, survey.groups);
  survey.cells_of_study =
      shard.count == 1 ? survey.cells : count_lines(plan, survey, groups_of(plan, {}));
  survey.samples = list_samples(plan, survey, survey.groups);
  survey.samples_of_study = list_samples(plan, survey, groups_of(plan, {}));
  survey.description = describe_study(plan, survey);
  survey.warnings = plan_warnings(plan, survey);
  const bool is_greedy = plan.config().sampling.temperature == 0;
  std::ranges::move(plan.bundle().warnings(longest, is_greedy),
                    std::back_inserter(survey.warnings));
  return survey;
}

bool is_planned(const StudyCell& cell, const TrialDigest& trial) {
  return !(cell.is_baseline() && trial.passes_limit);
}

}  // namespace kvbench::run

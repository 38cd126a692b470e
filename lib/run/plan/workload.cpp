#include "run/plan/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "base/lists.h"

namespace kvbench::run {
namespace {

// A context's groups, one for each protocol, stay together.
std::vector<size_t> groups_of(const Plan& plan, results::Shard shard) {
  std::vector<size_t> taken;
  const std::vector<ContextGroup>& groups = plan.groups();
  for (size_t index = 0, context = 0; index < groups.size(); ++index) {
    if (index > 0 && (groups[index].task != groups[index - 1].task ||
                      groups[index].first != groups[index - 1].first)) {
      ++context;
    }
    if (shard.takes(static_cast<int64_t>(context))) taken.push_back(index);
  }
  return taken;
}

std::vector<results::PlannedCell> count_records(const Plan& plan, const Workload& workload,
                                                const std::vector<size_t>& groups) {
  std::vector<results::PlannedCell> cells;
  std::map<std::string, size_t> by_key;
  for (const size_t index : groups) {
    const ContextGroup& group = plan.groups()[index];
    for (const InputDigest& input : workload.inputs[index]) {
      for (const StudyCell& cell : plan.config().cells) {
        if (!is_planned(cell, input)) continue;
        results::CellInfo info = plan.cell_info(group, input.sample, cell);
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

std::vector<std::string> plan_warnings(const Plan& plan, const Workload& workload) {
  std::vector<std::string> warnings;
  for (const StudyCell& cell : plan.config().cells) {
    for (const std::string& warning : cell.cell.press.warnings) add_once(warning, warnings);
  }
  for (size_t task = 0; task < plan.config().tasks.size(); ++task) {
    for (const std::string& warning : plan.samples(task).warnings()) {
      warnings.push_back(fmt::format("tasks[{}]: {}", task, warning));
    }
  }
  int64_t too_long = 0;
  for (const auto& group : workload.inputs) {
    too_long += std::ranges::count_if(group, &InputDigest::passes_limit);
  }
  if (too_long > 0) {
    warnings.push_back(fmt::format(
        "none was not run on the {} samples that pass the model's limit of {} positions, so they "
        "have no uncompressed score to compare with",
        too_long, plan.bundle().manifest().context_limit));
  }
  if (!plan.limit_warning().empty()) warnings.push_back(plan.limit_warning());
  if (plan.config().chat_template.value_or(false) && !plan.bundle().has_chat_template()) {
    warnings.emplace_back("the model has no chat template, so prompts are not framed as a chat");
  }
  const auto has_later_turns = [](const std::vector<InputDigest>& group) {
    return std::ranges::any_of(group, &InputDigest::follows);
  };
  if (plan.config().recompress && std::ranges::none_of(workload.inputs, has_later_turns)) {
    warnings.emplace_back("recompress has no effect, since no turn follows another on one cache");
  }
  return warnings;
}

// Every sample set of the study gets a list, even if these groups hold none of its samples.
std::vector<results::SampleList> list_samples(const Plan& plan, const Workload& workload,
                                              const std::vector<size_t>& groups) {
  std::vector<results::SampleList> lists;
  std::map<std::tuple<size_t, std::string, int64_t>, size_t> places;
  for (size_t index = 0; index < plan.groups().size(); ++index) {
    const ContextGroup& group = plan.groups()[index];
    const bool is_other_protocol = index > 0 && plan.groups()[index - 1].task == group.task &&
                                   plan.groups()[index - 1].first == group.first;
    if (is_other_protocol) continue;
    for (const InputDigest& input : workload.inputs[index]) {
      const tasks::SampleKey& key = input.sample;
      const auto [place, is_new] =
          places.try_emplace({group.task, key.subtask, key.context_length}, lists.size());
      if (is_new) {
        const results::CellInfo cell = plan.cell_info(group, key, plan.config().cells.front());
        lists.push_back({cell.task, cell.subtask, cell.context_length, plan.repeats(group)});
      }
      if (!std::ranges::binary_search(groups, index)) continue;
      results::SampleList& list = lists[place->second];
      if (list.ids.empty() || list.ids.back() != key.id) list.ids.push_back(key.id);
      list.turns.resize(list.ids.size());
      list.turns.back() = input.turn + 1;
    }
  }
  return lists;
}

// The hashes do not depend on the order of the protocols or the presses.
results::Description describe_study(const Plan& plan, const Workload& workload) {
  results::Description description;
  std::map<std::string, uint64_t> sums;
  std::set<std::string> varying;
  const auto add = [&](const std::string& key, const std::string& value, const std::string& owner) {
    if (description.try_emplace(key, value).first->second != value) varying.insert(key);
    sums[key] += Hasher().add(owner).add(value).value();
  };
  for (size_t index = 0; index < plan.groups().size(); ++index) {
    for (const InputDigest& input : workload.inputs[index]) {
      const results::Record record =
          planned_record(plan, plan.groups()[index], input, plan.config().cells.front());
      results::Description parts = results::description_of(record);
      parts["sample_id"] = results::hash_value(Hasher().add(record.sample_id));
      parts["task"] = record.cell.subtask;
      parts["context_length"] = std::to_string(input.sample.context_length);
      parts.erase("press");
      const std::string owner =
          input.turn == 0 ? record.sample_id : fmt::format("{}\n{}", record.sample_id, input.turn);
      for (const auto& [key, value] : parts) add(key, value, owner);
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

Workload list_workload(const Plan& plan, results::Shard shard) {
  Workload workload;
  int64_t longest = 0;
  for (const ContextGroup& group : plan.groups()) {
    check_interrupt();
    std::vector<InputDigest>& digests = workload.inputs.emplace_back();
    for (const SampleInput& input : plan.inputs(group)) {
      std::ranges::move(digest_turns(plan, group, input), std::back_inserter(digests));
      longest = std::max(longest, input.positions());
    }
  }
  workload.groups = groups_of(plan, shard);
  workload.cells = count_records(plan, workload, workload.groups);
  workload.cells_of_study =
      shard.count == 1 ? workload.cells : count_records(plan, workload, groups_of(plan, {}));
  workload.samples = list_samples(plan, workload, workload.groups);
  workload.samples_of_study = list_samples(plan, workload, groups_of(plan, {}));
  workload.description = describe_study(plan, workload);
  workload.warnings = plan_warnings(plan, workload);
  const bool is_greedy = plan.config().sampling.temperature == 0;
  std::ranges::move(plan.bundle().warnings(longest, is_greedy),
                    std::back_inserter(workload.warnings));
  return workload;
}

bool is_planned(const StudyCell& cell, const InputDigest& input) {
  return input.is_scored && !(cell.is_baseline() && input.passes_limit);
}

}  // namespace kvbench::run

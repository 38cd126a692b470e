#include "run/plan/study_description.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/hash.h"

namespace kvbench::run {

// The hashes do not depend on the order of the protocols or the presses.
results::Description describe_study(const Plan& plan, const Workload& workload) {
  const Config& config = plan.config();
  results::Description description;
  std::map<std::string, uint64_t> sums;
  std::set<std::string> varying;
  const auto add = [&](const std::string& key, const std::string& value, const std::string& owner) {
    if (description.try_emplace(key, value).first->second != value) varying.insert(key);
    sums[key] += Hasher().add(owner).add(value).value();
  };
  for (const SampleSet& set : workload.sets) {
    for (const size_t group : plan.groups_of_context(set.first_group)) {
      for (const InputDigest& input : workload.inputs[group]) {
        results::Description parts = results::description_of(
            planned_record(plan, plan.groups()[group], input, config.cells.front()));
        parts.erase("press");
        const std::string owner = fmt::format("{}\n{}", input.sample.id, input.turn);
        for (const auto& [key, value] : parts) add(key, value, owner);
      }
    }
    const std::string length = std::to_string(set.first.context_length);
    for (const ListedSample& sample : set.samples) {
      add("sample_id", results::hash_value(Hasher().add(sample.id)), sample.id);
      add("task", set.first.subtask, sample.id);
      add("context_length", length, sample.id);
    }
  }
  for (size_t task = 0; task < config.tasks.size(); ++task) {
    for (const auto& [part, hash] : plan.samples(task).varying_parts()) {
      for (const std::string& key : {part, results::whole_of(part)}) {
        if (key.empty()) continue;
        varying.insert(key);
        sums[key] += hash;
      }
    }
  }
  for (const StudyCell& cell : config.cells) {
    add("press",
        results::hash_value(
            Hasher().add(presses::revision_on(plan.bundle().manifest(), cell.cell.press))),
        cell.id);
  }
  for (const std::string& key : varying)
    description[key] = results::hash_value(Hasher().add(sums[key]));
  return description;
}

std::vector<std::string> hash_tasks(const Plan& plan, const Workload& workload) {
  std::vector<Hasher> hashes(plan.config().tasks.size());
  for (const SampleSet& set : workload.sets) {
    Hasher& hash = hashes[set.task];
    for (const size_t group : plan.groups_of_context(set.first_group)) {
      for (const InputDigest& input : workload.inputs[group])
        hash.add(input.prompt).add(input.scoring);
    }
  }
  for (size_t task = 0; task < hashes.size(); ++task) {
    const tasks::Samples& samples = plan.samples(task);
    for (int64_t index = 0; index < samples.size(); ++index)
      hashes[task].add(samples.key(index).id);
    for (const auto& [part, hash] : samples.varying_parts()) hashes[task].add(part).add(hash);
  }
  std::vector<std::string> texts(hashes.size());
  std::ranges::transform(hashes, texts.begin(), &Hasher::hex);
  return texts;
}

}  // namespace kvbench::run

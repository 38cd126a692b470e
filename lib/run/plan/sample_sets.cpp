#include "run/plan/sample_sets.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "base/hash.h"
#include "base/random.h"
#include "results/analysis/precision.h"
#include "results/analysis/summary.h"

namespace kvbench::run {
namespace {

// A cell that stops must have seen a fair sample, but files are often sorted by topic or length. So
// their contexts are shuffled. Independent draws keep their order, and more can be added later.
void divide_into_rounds(int64_t seed, SampleSet& set) {
  const auto place = [seed](const ListedSample& sample) {
    if (sample.outline.draw) return static_cast<uint64_t>(*sample.outline.draw);
    return Random(Hasher().add(seed).add(sample.context_id).value()).next();
  };
  std::vector<ListedSample>& samples = set.samples;
  std::ranges::stable_sort(samples, {}, place);
  int64_t contexts = 0;
  int64_t judged = 0;
  for (int64_t end = 1; end < std::ssize(samples); ++end) {
    if (samples[end - 1].context_id != samples[end].context_id) ++contexts;
    if (contexts < results::next_judged_at(judged) ||
        place(samples[end - 1]) == place(samples[end])) {
      continue;
    }
    judged = contexts;
    set.round_ends.push_back(end);
  }
}

// A cell needs all its answers on a set to know when to stop, so shards take whole sets in turn.
// The sets that are left over are each shared by several shards, which divide the cells among them.
void deal_by_set(const std::vector<StudyCell>& cells, results::Shard shard,
                 std::vector<SampleSet>& sets) {
  // Shards may list the presses in different orders.
  std::vector<size_t> by_id(cells.size());
  std::iota(by_id.begin(), by_id.end(), 0);
  std::ranges::sort(by_id, {}, [&](size_t cell) { return cells[cell].id; });
  const int64_t left_over = std::ssize(sets) % shard.count;
  for (int64_t index = 0; index < std::ssize(sets); ++index) {
    SampleSet& set = sets[index];
    const int64_t first = index % shard.count;
    const int64_t stride = index < std::ssize(sets) - left_over ? shard.count : left_over;
    const int64_t sharing = (shard.count - first + stride - 1) / stride;
    for (int64_t rank = 0; rank < std::ssize(cells); ++rank) {
      set.own_cells[by_id[rank]] = shard.index == first + (rank % sharing * stride);
    }
    const bool has_cells = std::ranges::count(set.own_cells, true) > 0;
    for (ListedSample& sample : set.samples) sample.is_own = has_cells;
  }
}

}  // namespace

std::vector<SampleSet> list_sample_sets(const Plan& plan, results::Shard shard) {
  const Config& config = plan.config();
  std::vector<SampleSet> sets;
  std::map<std::tuple<size_t, std::string, int64_t>, size_t> places;
  int64_t context = 0;
  for (size_t index = 0; index < plan.groups().size();
       index += plan.groups_of_context(index).size(), ++context) {
    const ContextGroup& group = plan.groups()[index];
    for (int64_t member = 0; member < group.count; ++member) {
      const tasks::SampleKey key = plan.key(group, member);
      const auto [place, is_new] =
          places.try_emplace({group.task, key.subtask, key.context_length}, sets.size());
      if (is_new) sets.push_back({.task = group.task, .first = key, .first_group = index});
      sets[place->second].samples.push_back(
          {.id = key.id,
           .context_id = key.context_id,
           .outline = plan.samples(group.task).outline(group.first + member),
           .group = index,
           .is_own = shard.takes(context)});
    }
  }
  for (SampleSet& set : sets) {
    if (may_stop(plan, set)) divide_into_rounds(config.seed, set);
    set.round_ends.push_back(std::ssize(set.samples));
    set.own_cells.assign(config.cells.size(), true);
  }
  if (config.precision) deal_by_set(config.cells, shard, sets);
  return sets;
}

bool may_stop(const Plan& plan, const SampleSet& set) {
  if (!plan.config().precision) return false;
  const results::CellInfo cell =
      plan.cell_info(plan.groups()[set.first_group], set.first, plan.config().cells.front());
  return results::scale_of(cell, results::kScore) == results::Scale::kPercent;
}

}  // namespace kvbench::run

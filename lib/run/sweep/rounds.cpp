#include "run/sweep/rounds.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/interrupt.h"

namespace kvbench::run {
namespace {

constexpr size_t kNoRound = std::numeric_limits<size_t>::max();

}  // namespace

Rounds::Rounds(const Plan& plan, const Workload& workload, const RemainingWork& remaining,
               const results::RecordIndex& records)
    : plan_(&plan), workload_(&workload), remaining_(&remaining), records_(&records) {
  for (const SampleSet& set : workload.sets) add_courses(set);
  for (Course& course : courses_) advance(course);
}

void Rounds::add_courses(const SampleSet& set) {
  std::unordered_map<std::string_view, size_t> round_of;  // by the sample's id
  std::set<size_t> contexts;                              // by their first groups
  for (int64_t place = 0; place < std::ssize(set.samples); ++place) {
    const ListedSample& sample = set.samples[place];
    if (!sample.is_own) continue;
    round_of[sample.id] = std::ranges::upper_bound(set.round_ends, place) - set.round_ends.begin();
    contexts.insert(sample.group);
  }
  const std::vector<StudyCell>& cells = plan_->config().cells;
  for (const size_t first : plan_->groups_of_context(set.first_group)) {
    const size_t protocol = first - set.first_group;
    Schedule& schedule = schedules_[{&set, protocol}];
    schedule.resize(set.round_ends.size());
    const InputDigest* any = nullptr;
    for (const size_t context : contexts) {
      const std::vector<InputDigest>& digests = workload_->inputs[context + protocol];
      for (size_t index = 0; index < digests.size(); ++index) {
        const tasks::SampleKey& key = digests[index].sample;
        // A context may also have questions of other subtasks.
        if (!digests[index].is_scored || key.subtask != set.first.subtask ||
            key.context_length != set.first.context_length) {
          continue;
        }
        schedule[round_of.at(key.id)].push_back({context + protocol, index});
        any = &digests[index];
      }
    }
    for (size_t cell = 0; any != nullptr && cell < cells.size(); ++cell) {
      if (!set.own_cells[cell] || !is_planned(cells[cell], *any)) continue;
      Course& course = courses_.emplace_back(Course{.set = &set,
                                                    .group = first,
                                                    .schedule = &schedule,
                                                    .cell = cell,
                                                    .end = schedule.size()});
      for (const std::vector<Turn>& round : schedule) {
        int64_t& lacking = course.lacking.emplace_back(0);
        for (const Turn& turn : round)
          lacking += remaining_->lacking.at(turn.group)[turn.index][cell];
      }
    }
  }
}

void Rounds::advance(Course& course) const {
  const ContextGroup& group = plan_->groups()[course.group];
  const results::CellInfo cell =
      plan_->cell_info(group, course.set->first, plan_->config().cells[course.cell]);
  while (course.round < course.end && course.lacking[course.round] == 0) {
    check_interrupt();
    const std::vector<Turn>& turns = (*course.schedule)[course.round++];
    if (course.round == course.end) break;
    for (const Turn& turn : turns) {
      const InputDigest& input = workload_->inputs[turn.group][turn.index];
      for (int64_t repeat = 0; repeat < plan_->repeats(group); ++repeat) {
        const std::optional<results::Record> record =
            records_->find(cell, input.sample.id, repeat, input.turn);
        if (record && record->ok()) course.score.add(*record);
      }
    }
    if (course.score.is_precise(plan_->config().precision.value_or(0))) course.end = course.round;
  }
  if (course.round == course.end) course.score = {};
}

// Cells that are ahead wait for the others, so that they share the prefill of each context.
size_t Rounds::next_round() const {
  size_t round = kNoRound;
  for (const Course& course : courses_) {
    if (course.round < course.end) round = std::min(round, course.round);
  }
  return round;
}

void Rounds::finish_next() {
  const size_t round = next_round();
  for (Course& course : courses_) {
    if (course.round != round || course.round == course.end) continue;
    course.lacking[round] = 0;
    advance(course);
  }
}

int64_t Rounds::lines_of(const Course& course) const {
  int64_t turns = 0;
  for (size_t round = 0; round < course.end; ++round)
    turns += std::ssize((*course.schedule)[round]);
  return turns * plan_->repeats(plan_->groups()[course.group]);
}

int64_t Rounds::done() const {
  int64_t lines = 0;
  for (const Course& course : courses_) lines += lines_of(course);
  return lines - missing();
}

int64_t Rounds::missing() const {
  int64_t lines = 0;
  for (const Course& course : courses_) {
    for (size_t round = course.round; round < course.end; ++round) lines += course.lacking[round];
  }
  return lines;
}

std::map<size_t, Lacking> Rounds::lacking_before(size_t end) const {
  const std::vector<int16_t> nothing(plan_->config().cells.size());
  std::map<size_t, Lacking> asked;
  for (const Course& course : courses_) {
    for (size_t round = course.round; round < std::min(end, course.end); ++round) {
      for (const Turn& turn : (*course.schedule)[round]) {
        const Lacking& lacking = remaining_->lacking.at(turn.group);
        const int16_t repeats = lacking[turn.index][course.cell];
        if (repeats == 0) continue;
        asked.try_emplace(turn.group, lacking.size(), nothing)
            .first->second[turn.index][course.cell] = repeats;
      }
    }
  }
  return asked;
}

std::map<size_t, Lacking> Rounds::next() const {
  const size_t round = next_round();
  return lacking_before(round == kNoRound ? 0 : round + 1);
}

std::map<size_t, Lacking> Rounds::all() const { return lacking_before(kNoRound); }

std::vector<results::PlannedCell> Rounds::cells() const {
  std::map<std::string, const Course*> stopped;
  for (const Course& course : courses_) {
    if (course.end == course.schedule->size()) continue;
    stopped[results::cell_key(plan_->cell_info(plan_->groups()[course.group], course.set->first,
                                               plan_->config().cells[course.cell]))] = &course;
  }
  std::vector<results::PlannedCell> cells = workload_->cells;
  for (results::PlannedCell& cell : cells) {
    const auto found = stopped.find(results::cell_key(cell.info));
    if (found == stopped.end()) continue;
    const Course& course = *found->second;
    cell.lines = lines_of(course);
    cell.stopped_after = course.set->round_ends[course.end - 1];
  }
  return cells;
}

}  // namespace kvbench::run

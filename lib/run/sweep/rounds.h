#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "results/analysis/precision.h"
#include "run/sweep/resume.h"

namespace kvbench::run {

// Hands out the remaining work in rounds, and after each stops the cells that have reached the
// config's precision. The rounds are fixed by the config, and a cell is judged only on whole
// rounds. So where it stops depends neither on the batches, nor on what earlier runs left in the
// folder.
class Rounds {
 public:
  // Judges the cells on the rounds that are stored already. All four must outlive this.
  Rounds(const Plan& plan, const Workload& workload, const RemainingWork& remaining,
         const results::RecordIndex& records);

  // These count the records of each cell up to where it has stopped, or else all its records.
  [[nodiscard]] int64_t done() const;
  [[nodiscard]] int64_t missing() const;

  // What the next round lacks, by group.
  [[nodiscard]] std::map<size_t, Lacking> next() const;
  // What all rounds lack if no further cell stops.
  [[nodiscard]] std::map<size_t, Lacking> all() const;
  // Call this once the next round is in the records. Answers that failed are left out of the
  // scores.
  void finish_next();

  // The workload's cells, with the stops so far.
  [[nodiscard]] std::vector<results::PlannedCell> cells() const;

 private:
  struct Turn {
    size_t group;
    size_t index;  // among the group's digests
  };
  // The scored turns of one sample set under one protocol, by round.
  using Schedule = std::vector<std::vector<Turn>>;
  // One cell's way through a schedule.
  struct Course {
    const SampleSet* set;
    size_t group;  // the set's first under this protocol
    const Schedule* schedule;
    size_t cell;
    size_t round = 0;                // the first that is not done
    size_t end = 0;                  // the number of rounds that it takes
    std::vector<int64_t> lacking{};  // records, by round
    results::RunningScore score{};
  };

  void add_courses(const SampleSet& set);
  void advance(Course& course) const;
  [[nodiscard]] size_t next_round() const;
  [[nodiscard]] int64_t lines_of(const Course& course) const;
  [[nodiscard]] std::map<size_t, Lacking> lacking_before(size_t end) const;

  const Plan* plan_;
  const Workload* workload_;
  const RemainingWork* remaining_;
  const results::RecordIndex* records_;
  std::map<std::pair<const SampleSet*, size_t>, Schedule> schedules_;  // by set and protocol
  std::vector<Course> courses_;
};

}  // namespace kvbench::run

#include "results/analysis/flips.h"

#include <fcntl.h>

#include <algorithm>

#include "results/analysis/dimensions.h"
#include "results/analysis/summary.h"
#include "results/format/groups.h"
#include "results/record/record_reader.h"

namespace kvbench::results {
namespace {

constexpr double kRight = 100;

struct Candidate {
  int64_t turn;  // how many flips of its subtask come before it
  const CellResults* baseline;
  const CellResults* pressed;
  LinePlace baseline_line;
  LinePlace pressed_line;
};

struct Tally {
  Flips flips;
  std::vector<Candidate> candidates;
};

void count_flips(const CellResults& baseline, const CellResults& pressed, size_t examples,
                 Tally& tally) {
  const bool has_texts = !baseline.record_file.empty() && !pressed.record_file.empty();
  int64_t flipped = 0;
  for_each_shared_line(baseline, pressed, [&](const Observation& before, const Observation& after) {
    if (value_in(baseline.column(kScore), before) < kRight) return;
    ++tally.flips.right;
    if (value_in(pressed.column(kScore), after) >= kRight) return;
    if (has_texts && std::cmp_less(flipped, examples)) {
      tally.candidates.push_back({flipped, &baseline, &pressed, before.line, after.line});
    }
    ++flipped;
  });
  tally.flips.flipped += flipped;
}

Record read_line(const CellResults& cell, LinePlace line) {
  return read_record_at(Descriptor(cell.record_file, O_RDONLY), line);
}

}  // namespace

std::vector<Flips> find_flips(const Study& study, size_t most_cells, size_t examples_each) {
  const std::vector<const CellResults*> baselines = baselines_of(study.cells);
  Groups<Place, Tally> tallies;
  for (size_t at = 0; at < study.cells.size(); ++at) {
    const CellResults& cell = study.cells[at];
    if (baselines[at] == nullptr || cell.info.is_reference() ||
        scale_of(cell.info, kScore) != Scale::kPercent) {
      continue;
    }
    count_flips(*baselines[at], cell, examples_each,
                tallies[without(place_of(cell), {kCategory, kTask})]);
  }
  std::vector<Flips> found;
  for (auto [place, tally] : tallies) {
    if (tally.flips.flipped == 0 || found.size() == most_cells) continue;
    Flips& flips = found.emplace_back(tally.flips);
    flips.place = place;
    std::ranges::stable_sort(tally.candidates, {}, &Candidate::turn);
    for (const Candidate& candidate : tally.candidates) {
      if (flips.examples.size() == examples_each) break;
      flips.examples.push_back({read_line(*candidate.baseline, candidate.baseline_line),
                                read_line(*candidate.pressed, candidate.pressed_line)});
    }
  }
  return found;
}

}  // namespace kvbench::results

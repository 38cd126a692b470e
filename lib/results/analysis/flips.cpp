#include "results/analysis/flips.h"

#include <algorithm>

#include "results/analysis/dimensions.h"
#include "results/analysis/summary.h"
#include "results/format/ordered_map.h"

namespace kvbench::results {
namespace {

constexpr double kRight = 100;

struct Candidate {
  int64_t place;  // how many flips of its subtask come before it
  const CellResults* baseline;
  const CellResults* pressed;
  RecordDigest before;
  RecordDigest after;
};

struct Tally {
  Flips flips;
  std::vector<Candidate> candidates;
};

void count_flips(const CellResults& baseline, const CellResults& pressed, size_t examples,
                 Tally& tally) {
  const bool has_texts = !baseline.predictions_file.empty() && !pressed.predictions_file.empty();
  int64_t flipped = 0;
  for_each_shared_record(
      baseline, pressed, [&](const RecordDigest& before, const RecordDigest& after) {
        if (value_in(baseline.column(kScore), before) < kRight) return;
        ++tally.flips.right;
        if (value_in(pressed.column(kScore), after) >= kRight) return;
        if (has_texts && std::cmp_less(flipped, examples)) {
          tally.candidates.push_back({flipped, &baseline, &pressed, before, after});
        }
        ++flipped;
      });
  tally.flips.flipped += flipped;
}

}  // namespace

std::vector<Flips> find_flips(const Study& study, size_t most_cells, size_t examples_each) {
  const std::vector<const CellResults*> baselines = baselines_of(study.cells);
  OrderedMap<Coords, Tally> tallies;
  for (size_t at = 0; at < study.cells.size(); ++at) {
    const CellResults& cell = study.cells[at];
    if (baselines[at] == nullptr || cell.info.is_reference() ||
        scale_of(cell.info, kScore) != Scale::kPercent) {
      continue;
    }
    count_flips(*baselines[at], cell, examples_each,
                tallies[without(coords_of(cell), {kCategory, kTask})]);
  }
  std::vector<Flips> found;
  for (auto [coords, tally] : tallies) {
    if (tally.flips.flipped == 0 || found.size() == most_cells) continue;
    Flips& flips = found.emplace_back(tally.flips);
    flips.coords = coords;
    std::ranges::stable_sort(tally.candidates, {}, &Candidate::place);
    for (const Candidate& candidate : tally.candidates) {
      if (flips.examples.size() == examples_each) break;
      flips.examples.push_back(
          {candidate.baseline->read(candidate.before), candidate.pressed->read(candidate.after)});
    }
  }
  return found;
}

}  // namespace kvbench::results

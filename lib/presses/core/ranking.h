#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace kvbench::presses {

// The tokens with the highest scores are kept. The first `sinks` and the last `recent` tokens are
// pinned: they outrank the rest whatever their values.
struct Scores {
  Tensor values;  // float32 or wider, [heads, tokens] or [1, tokens] for all heads alike
  int64_t sinks = 0;
  int64_t recent = 0;
  bool pins_are_scored = false;  // `values` has what wrappers should see for the pinned tokens
};

// The place of each score along the last dimension, 0 for the highest. Ties favour the lower index.
Tensor rank_descending(const Tensor& scores);

// Scores whose check for NaN has not yet been read from the device.
struct UncheckedScores {
  Tensor largest;     // float64 [1], which is NaN if any of the scores is
  std::string error;  // what to say then
};

// The order of a layer's scores. One sort serves every budget.
struct Ranking {
  Ranking(const Scores& scores, int64_t heads);
  // Ranks several scorers' scores in one sort, and marks their best for all `counts` in one launch.
  // The scores are of the same layer, and those in float64 come first.
  static std::vector<Ranking> together(std::span<const Scores> all, int64_t heads,
                                       const std::vector<int64_t>& counts);
  // Joins single heads of different lengths. What lies past a head's end has priority -infinity.
  explicit Ranking(const std::vector<Ranking>& heads);

  // bool [heads, tokens]: each head's `count` best.
  [[nodiscard]] Tensor best(int64_t count) const;
  // The result of `make` for one count. It gives a row for each count of a list, and is called once
  // for all the counts that were ranked together. No row is handed out twice.
  using MakeForCounts = std::function<Tensor(const std::vector<int64_t>&)>;
  [[nodiscard]] Tensor for_count(const std::string& key, int64_t count,
                                 const MakeForCounts& make) const;
  // float64 [heads, tokens], of equally long heads. As in kvpress, a pinned token without a score
  // of its own has 1 more than the layer's best.
  [[nodiscard]] Tensor plain_scores() const;

  // float64 [heads, tokens], comparable across heads. Sinks are highest, then come the pinned
  // recent tokens, and then the scores.
  Tensor priority;
  Tensor ranks;  // [heads, tokens]
  int64_t pinned = 0;
  UncheckedScores unchecked;  // Only together() leaves any.

 private:
  explicit Ranking(Scores scores) : scores_(std::move(scores)) {}

  Scores scores_;
  std::vector<int64_t> counts_;
  mutable std::map<std::string, std::vector<Tensor>> made_;
};

// What to tell the user if a head may keep fewer entries than are pinned.
std::vector<std::string> pinning_warnings(int64_t pinned, int64_t kept);

}  // namespace kvbench::presses

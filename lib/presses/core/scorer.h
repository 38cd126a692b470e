#pragma once

#include "presses/core/press.h"

namespace kvbench::presses {

// The scorer needs more tokens than this.
struct TokenFloor {
  int64_t tokens = 0;
  std::string_view parameter{};  // that sets it
};

// A press that gives each entry a score and keeps each head's best. Wrappers take the score alone.
class Scorer : public Press {
 public:
  [[nodiscard]] virtual Scores score(LayerView& layer) const = 0;
  // While decoding, queries and hidden states are buffered only for a scorer that reads them.
  [[nodiscard]] virtual bool reads_queries() const { return false; }
  [[nodiscard]] virtual bool reads_hidden() const { return false; }
  // Whether it needs them for every entry. Only a context or a single pass has that.
  [[nodiscard]] virtual bool reads_every_row() const { return false; }
  [[nodiscard]] virtual TokenFloor token_floor() const { return {}; }

  // For wrappers that do arithmetic on scores; by default Ranking::plain_scores.
  [[nodiscard]] virtual Tensor plain_scores(LayerView& layer, const Budget& budget) const;

  [[nodiscard]] Selection select(LayerView& layer, const Budget& budget) const override;

 protected:
  void require_enough_tokens(const LayerView& layer) const;
};

// One of the few scorers that read the budget. Cells then share only its terms.
class BudgetScorer : public Scorer {
 public:
  [[nodiscard]] virtual Scores score_at(LayerView& layer, const Budget& budget) const = 0;
  [[nodiscard]] Scores score(LayerView& layer) const final { return score_at(layer, {}); }
};

using ScorerPtr = std::shared_ptr<const Scorer>;

}  // namespace kvbench::presses

#include "presses/core/scorer.h"

namespace kvbench::presses {

void Press::check(const model::Manifest& model, const Budget& budget) const {
  for (const Press* inner : inner_) inner->check(model, budget);
}

PressTraits Press::traits() const {
  PressTraits merged{.takes_budget = inner_.empty()};
  for (const Press* inner : inner_) {
    const PressTraits traits = inner->traits();
    merged.takes_budget |= traits.takes_budget;
    merged.spans_layers |= traits.spans_layers;
    merged.evicts_while_decoding |= traits.evicts_while_decoding;
    merged.renumbers_positions |= traits.renumbers_positions;
    merged.feeds_context |= traits.feeds_context;
    merged.quantizes |= traits.quantizes;
    merged.uneven_heads |= traits.uneven_heads;
    merged.reads_question |= traits.reads_question;
    merged.needs_whole_context |= traits.needs_whole_context;
    merged.least_bits = std::min(merged.least_bits, traits.least_bits);
    merged.least_key_channels = std::min(merged.least_key_channels, traits.least_key_channels);
  }
  return merged;
}

Feed Press::feed(const model::Manifest& model, int64_t context_tokens, const Budget& budget) const {
  return inner_.at(0)->feed(model, context_tokens, budget);
}

Selection Scorer::select(LayerView& layer, const Budget& budget) const {
  const int64_t count = budget.kept(layer.tokens());
  // As in kvpress, a press with nothing to evict is skipped, its length checks included.
  if (count == layer.tokens()) return keep_all(layer);
  const Ranking& ranking = layer.ranking(*this, budget);
  return {.kept = ranking.ranks.lt(count),
          .ranks = ranking.ranks,
          .pinned = ranking.pinned,
          .warnings = pinning_warnings(ranking.pinned, count)};
}

Tensor Scorer::plain_scores(LayerView& layer, const Budget& budget) const {
  return layer.ranking(*this, budget).plain_scores();
}

void Scorer::require_enough_tokens(const LayerView& layer) const {
  const auto [value, parameter] = token_floor();
  if (layer.tokens() > value) return;
  throw RunError("{}: needs more tokens than its {} of {}, and there are {}", name(), parameter,
                 value, layer.tokens());
}

}  // namespace kvbench::presses

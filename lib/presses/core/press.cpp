#include "presses/core/scorer.h"

namespace kvbench::presses {

void Press::check(const model::Manifest& model, const Budget& budget) const {
  for (const Press* inner : inner_) inner->check(model, budget);
}

void Inputs::add(const Inputs& other) {
  queries |= other.queries;
  hidden |= other.hidden;
  every_row |= other.every_row;
  whole_context |= other.whole_context;
  question |= other.question;
  if (other.floor.tokens >= floor.tokens) floor = other.floor;
}

void Parts::inherit(const Parts& inner) {
  reads.add(inner.reads);
  takes_budget |= inner.takes_budget;
  uneven_heads |= inner.uneven_heads;
  protects |= inner.protects;
  reader |= inner.reader;
  bias |= inner.bias;
  if (!reconcile) reconcile = inner.reconcile;
  if (!chunked_prefill) chunked_prefill = inner.chunked_prefill;
  if (!policy) policy = inner.policy;
  if (policy) policy->is_whole_press = false;
  if (inner.store_bits) store_bits = std::min(*inner.store_bits, store_bits.value_or(32));
  if (!prefill_store) prefill_store = inner.prefill_store;
  low_rank |= inner.low_rank;
  key_channels = std::min(key_channels, inner.key_channels);
}

Parts Press::parts() const {
  Parts parts{.takes_budget = inner_.empty()};
  for (const Press* inner : inner_) parts.inherit(inner->parts());
  describe(parts);
  return parts;
}

void Scorer::describe(Parts& parts) const {
  parts.scorer = this;
  parts.reads.add(reads());
}

Selection Scorer::select(LayerView& layer, const Budget& budget) const {
  const int64_t count = budget.kept(layer.tokens());
  auto self = std::static_pointer_cast<const Scorer>(weak_from_this().lock());
  // As in kvpress, a press with nothing to evict is skipped, its length checks included.
  if (count == layer.tokens()) return {.kept = layer.all_tokens(), .scorer = std::move(self)};
  const Ranking& ranking = layer.ranking(*this, budget);
  return {.kept = ranking.best(count),
          .ranks = ranking.ranks,
          .pinned = ranking.pinned,
          .scorer = std::move(self),
          .warnings = pinning_warnings(ranking.pinned, count)};
}

Tensor Scorer::plain_scores(LayerView& layer, const Budget& budget) const {
  return layer.ranking(*this, budget).plain_scores();
}

void Scorer::require_enough_tokens(const LayerView& layer) const {
  const auto [value, parameter] = reads().floor;
  if (layer.tokens() > value) return;
  throw RunError("{}: needs more tokens than its {} of {}, and there are {}", name(), parameter,
                 value, layer.tokens());
}

}  // namespace kvbench::presses

#include "presses/allocators/model_wide_press.h"

namespace kvbench::presses {

void ModelWidePress::declare(PressParams& params) {
  params.add("layerwise", layerwise, "Whether each layer loses the same share.");
}

Selection ModelWidePress::select(LayerView& layer, const Budget& budget) const {
  return postpone(*this, layer, budget, std::bind_front(&ModelWidePress::score, this));
}

void ModelWidePress::reconcile(std::span<Selection> layers, const Budget& budget) const {
  if (layers.empty() || !layers[0].scores.defined()) return;
  const int64_t tokens = layers[0].kept.size(1);
  const size_t together = layerwise ? 1 : layers.size();
  const int64_t heads = static_cast<int64_t>(together) * layers[0].kept.size(0);
  // As in kvpress, these presses round down the count that is evicted, and not the count that is
  // kept.
  const int64_t count = budget.tokens ? heads * budget.kept(tokens)
                                      : heads * tokens - share_of(heads * tokens, *budget.ratio);
  for (size_t first = 0; first < layers.size(); first += together) {
    keep_best(layers.subspan(first, together), count);
  }
}

void keep_best(std::span<Selection> layers, int64_t count) {
  std::vector<Tensor> by_layer(layers.size());
  std::ranges::transform(layers, by_layer.begin(), &Selection::scores);
  const Tensor scores = at::stack(by_layer);
  const Tensor kept = rank_descending(scores.flatten()).lt(count).view_as(scores);
  for (int64_t index = 0; index < std::ssize(layers); ++index) layers[index].kept = kept[index];
}

Selection postpone(const Press& press, LayerView& layer, const Budget& budget,
                   const ScoreFunction& score) {
  Selection selection = keep_all(layer);
  const int64_t count = budget.kept(layer.tokens());
  if (count == layer.tokens()) return selection;
  const Ranking& ranking = layer.ranking(press, score, budget);
  selection.ranks = ranking.ranks;
  selection.scores = ranking.priority;
  selection.warnings = pinning_warnings(ranking.pinned, count);
  return selection;
}

}  // namespace kvbench::presses

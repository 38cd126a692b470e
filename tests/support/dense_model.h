#pragma once

#include <functional>

#include "model/load.h"
#include "model/model.h"
#include "support/model_files.h"
#include "support/tensors.h"

namespace kvbench {

inline const model::Model& tiny_model() {
  static const auto model =
      model::load_model(model::Bundle(test_model_file("tiny.pt")), {.device = "cpu", .threads = 2});
  return *model;
}

struct DensePass {
  Tensor logits;                // [tokens, vocabulary]
  std::vector<Tensor> weights;  // by layer: [query heads, tokens, tokens]
};

// For a layer: bool [heads, tokens, tokens], the keys that each query may see if they are not in
// its future.
using LayerMask = std::function<Tensor(int64_t layer)>;

// What attention reads in place of a layer's keys (side 0) or values (side 1), which are float64
// [kv heads, tokens, head_dim].
struct DenseStore {
  using Change = std::function<Tensor(int64_t layer, size_t side, const Tensor& rows)>;
  Change before_rope{};
  Change after_rope{};
};

// The textbook forward pass in float64, with no cache, and none of kvbench's kernels.
inline DensePass dense_pass(const model::Model& model, const Tokens& tokens,
                            const LayerMask& mask = {}, const DenseStore& store = {}) {
  const int64_t count = std::ssize(tokens);
  const int64_t heads = model.manifest().query_heads;
  const auto by_query_head = [&](const Tensor& by_head) {
    return by_head.repeat_interleave(heads / by_head.size(0), 0);
  };
  DensePass pass;
  Tensor hidden = model.embed(to_tensor(tokens));
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    const model::LayerSpec& spec = model.manifest().layers[layer];
    const Tensor angles =
        at::arange(count, at::kDouble).outer(to_tensor(spec.rope.frequencies)).repeat({1, 2});
    const auto widened = [&](const Tensor& rows) { return rows.transpose(0, 1).to(at::kDouble); };
    const auto turned = [&](const Tensor& rows) {
      const auto halves = rows.chunk(2, 2);
      const Tensor quarter_turn = at::cat({halves[1].neg(), halves[0]}, 2);
      return rows.mul(angles.cos()).add(quarter_turn.mul(angles.sin()));
    };
    const auto stored = [&](size_t side, const Tensor& by_token) {
      Tensor rows = widened(by_token);
      if (store.before_rope) rows = store.before_rope(layer, side, rows);
      if (side == 0) rows = turned(rows);
      return by_query_head(store.after_rope ? store.after_rope(layer, side, rows) : rows);
    };
    const model::Projection projected = model.project(layer, hidden, count);
    Tensor seen = at::ones({count, count}, at::kBool).tril();
    if (mask) seen = seen.logical_and(by_query_head(mask(layer)));
    const Tensor logits = turned(widened(projected.queries)).matmul(stored(0, projected.keys).mT());
    pass.weights.push_back(
        logits.mul(spec.attention_scale).masked_fill(seen.logical_not(), -kInfinity).softmax(2));
    const Tensor mixed = pass.weights.back().matmul(stored(1, projected.values));
    hidden = model.finish(layer, hidden, mixed.transpose(0, 1), count);
  }
  pass.logits = model.logits(hidden);
  return pass;
}

}  // namespace kvbench

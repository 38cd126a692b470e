#pragma once

#include "presses/core/press.h"

// What simlayerkv and lighttransfer share: a layer is lazy if its last queries attend to little
// but the sinks and the recent keys.
namespace kvbench::presses {

// The recent keys that are measured, [first, end) for the last query. If they slide, each earlier
// query's lie one place earlier.
struct RecentKeys {
  int64_t first = 0;
  int64_t end = 0;
  bool slide = false;
};

// The mean weight that the queries give to the sinks and recent keys. Only those logits are
// computed; the rest of each row's softmax is in its log-sum-exp.
// queries [heads, G, rows, head_dim] and log_sum_exp [heads, G, rows] belong to the last keys.
inline double lazy_mass(const Tensor& queries, const Tensor& log_sum_exp, const Tensor& keys,
                        const model::LayerSpec& spec, int64_t sinks, RecentKeys recent) {
  const int64_t rows = queries.size(2);
  const Tensor index = at::arange(keys.size(1), at::device(keys.device()));
  const Tensor key = at::cat(
      {index.slice(0, 0, sinks), index.slice(0, std::max(sinks, recent.first - rows), recent.end)});
  const Tensor query = index.slice(0, -rows).unsqueeze(1);
  const Tensor as_seen_last = recent.slide ? key.sub(query).add(keys.size(1) - 1) : key;
  const Tensor is_recent = as_seen_last.ge(recent.first).logical_and(as_seen_last.lt(recent.end));
  const Tensor counted = key.lt(sinks).logical_or(is_recent).logical_and(key.le(query));
  if (spec.sliding_window > 0) counted.logical_and_(key.gt(query.sub(spec.sliding_window)));

  const Tensor logits = queries.matmul(keys.index_select(1, key).to(at::kFloat).unsqueeze(1).mT());
  const Tensor weights = logits.mul(spec.attention_scale).sub(log_sum_exp.unsqueeze(-1)).exp();
  return weights.masked_fill(counted.logical_not(), 0).sum(-1).mean().item<double>();
}

inline double lazy_mass(LayerView& layer, int64_t rows, int64_t sinks, RecentKeys recent) {
  return lazy_mass(layer.queries().slice(2, -rows), layer.log_sum_exp().slice(2, -rows),
                   layer.keys(), *layer.place().spec, sinks, recent);
}

// Clears all but the first `sinks` and the last `recent` flags of bool [heads, tokens].
inline void keep_only_ends(const Tensor& kept, int64_t sinks, int64_t recent) {
  kept.slice(1, sinks, std::max(sinks, kept.size(1) - recent)).fill_(false);
}

}  // namespace kvbench::presses

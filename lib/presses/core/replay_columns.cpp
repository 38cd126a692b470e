#include "presses/core/replay_columns.h"

#include "presses/core/attention_weights.h"

namespace kvbench::presses {

Tensor replay_columns(const Replayed& replayed, const ReplaySoftmax& softmax, OverRows over) {
  constexpr int64_t kTileRows = 64;
  const int64_t heads = softmax.keys.size(0);
  const int64_t count = softmax.keys.size(1);
  const int64_t all_rows = replayed.queries.size(0);
  const Tensor keys = at::cat({softmax.keys, replayed.keys.to(at::kFloat)}, 1);
  const Tensor positions = at::cat({softmax.positions, replayed.positions});
  const Tensor queries = replayed.queries.unflatten(1, {heads, -1}).movedim(0, 2);
  Tensor columns = keys.new_zeros({heads, queries.size(1), count});

  for (int64_t first = 0; first < all_rows; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, all_rows - first);
    const int64_t seen = count + first + rows;
    const Tensor logits = queries.narrow(2, first, rows)
                              .mul(softmax.scale)
                              .flatten(1, 2)
                              .bmm(keys.narrow(1, 0, seen).mT())
                              .unflatten(1, {-1, rows});
    const Tensor own = replayed.positions.narrow(0, first, rows);
    logits.slice(3, -rows).masked_fill_(own.gt(own.unsqueeze(1)), -kInfinity);
    if (softmax.window > 0) {
      const Tensor last_hidden = own.sub(softmax.window).unsqueeze(1);
      logits.masked_fill_(positions.narrow(0, 0, seen).le(last_hidden), -kInfinity);
    }
    const Tensor weights = attention_weights(logits, softmax.spec).narrow(3, 0, count);
    if (softmax.row_factors.defined()) {
      weights.mul_(softmax.row_factors.narrow(0, first, rows).unsqueeze(1));
    }
    columns = over == OverRows::kMax ? columns.maximum(weights.amax(2))
                                     : columns.add(weights.sum(2).div(all_rows));
  }
  return columns;
}

}  // namespace kvbench::presses

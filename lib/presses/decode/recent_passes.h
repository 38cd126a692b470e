#pragma once

#include <deque>

#include "presses/core/scorer.h"

namespace kvbench::presses {

// Lets a scorer run on a cache while decoding. It buffers the queries and hidden states that the
// scorer reads, and makes layer views of them and the cache. The cache's entries must be in order
// of position, which append and retain preserve.
class RecentPasses {
 public:
  RecentPasses(const Scorer& scorer, LayerPlace place, std::span<const Token> context);
  RecentPasses(const Scorer& scorer, const LayerView& context)
      : RecentPasses(scorer, context.place(), context.token_ids()) {}

  void add(const Pass& pass);
  // Frees the rows of all but the last `passes`. This does not change count().
  void keep_last(int64_t passes);
  void clear();
  // Makes the next view's attention statistics cover all buffered passes, and not only the last.
  void observe_all();

  // The passes since the last clear().
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] const LayerPlace& place() const { return place_; }
  [[nodiscard]] int64_t bytes() const;

  // Both kinds of view are valid only until the next add().
  [[nodiscard]] LayerView view(const cache::RaggedCache& cache);
  // A view of the last pass's entries alone.
  [[nodiscard]] LayerView view(const cache::NewEntries& entries);

 private:
  // Each is defined only if the scorer reads it.
  struct Rows {
    Tensor queries;  // [after RoPE and before, tokens, query heads, head_dim]
    Tensor hidden;
  };

  // All tensors of a view except the keys, values and positions.
  [[nodiscard]] LayerTensors rows_and_tokens();
  [[nodiscard]] LayerView view_of_head(LayerTensors tensors, int64_t head, int64_t heads) const;

  Inputs reads_;
  LayerPlace place_;
  std::span<const Token> context_;
  Tokens later_tokens_;
  Tokens all_tokens_;  // joined for a view
  std::deque<Rows> rows_;
  int64_t count_ = 0;
  int64_t last_pass_tokens_ = 0;
  int64_t next_position_ = 0;
};

// bool [heads, length of the longest] -> bool [slots]
Tensor flags_by_slot(const cache::RaggedCache& cache, const Tensor& by_head);

}  // namespace kvbench::presses

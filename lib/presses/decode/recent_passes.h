#pragma once

#include <deque>

#include "presses/core/scorer.h"

namespace kvbench::presses {

// What a scorer reads of the passes after the prefill, and the views that show it a cache while
// decoding. That cache's entries must be in order of position, as appending and retaining leave
// them.
class RecentPasses {
 public:
  RecentPasses(const Scorer& scorer, const LayerView& context);

  void add(const Pass& pass);
  // Forgets the rows of all but the last `passes`, which still count.
  void keep_last(int64_t passes);
  void clear();

  // The passes since the last clear().
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] const LayerPlace& place() const { return place_; }
  [[nodiscard]] int64_t bytes() const;

  // These two live no longer than until the next add().
  [[nodiscard]] LayerView view(const cache::RaggedCache& cache);
  // The entries of the last pass, as if they were all.
  [[nodiscard]] LayerView view(const cache::NewEntries& entries);

 private:
  // Each only if the scorer reads it.
  struct Rows {
    Tensor queries;  // [after RoPE and before, tokens, query heads, head_dim]
    Tensor hidden;
  };

  // Everything but the entries.
  [[nodiscard]] LayerTensors rows_and_tokens();
  [[nodiscard]] LayerView view_of_head(LayerTensors tensors, int64_t head, int64_t heads) const;

  const Scorer* scorer_;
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

#pragma once

#include "presses/core/selection.h"

namespace kvbench::presses {

// int64 [heads, tokens]: how much a press values each entry, where a kept entry is worth more than
// 0 and any other is not. A press that ranks nothing is taken to value the first few tokens, and
// then the newest.
inline Tensor standing_of(const Selection& selection) {
  constexpr int64_t kSinks = 4;
  const Tensor& kept = selection.kept;
  const int64_t tokens = kept.size(1);
  const Tensor age = at::arange(tokens, at::device(kept.device())).flip(0);
  const Tensor ranks =
      selection.ranks.defined() ? selection.ranks : age.masked_fill(age.ge(tokens - kSinks), 0);
  return kept.mul(tokens).sub(ranks);
}

}  // namespace kvbench::presses

#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// The last queries of a context, whose attention scores the tokens before them.
struct ObservationWindow {
  int64_t window_size = 32;

  void declare(PressParams& params, int64_t least) {
    params.add("window_size", window_size, at_least(static_cast<double>(least)),
               "The number of last tokens whose attention gives the scores. They are always kept.");
  }

  [[nodiscard]] Inputs reads() const {
    return {.queries = true, .floor = {window_size, "window_size"}};
  }

  // [heads, G, window_size, tokens - window_size]. The rows are not renormalised.
  [[nodiscard]] Tensor weights_before_window(const Press& press, LayerView& layer) const {
    if (layer.tokens() <= window_size) {
      throw RunError("{}: needs more tokens than its window_size of {}, and there are {}",
                     press.name(), window_size, layer.tokens());
    }
    return layer.window_attention(window_size, /*own_scale=*/true).slice(3, 0, -window_size);
  }

  // From the scores [heads, tokens - window_size] of the tokens before the window.
  [[nodiscard]] Scores with_window_pinned(const Tensor& scores) const {
    return {.values = at::cat({scores, scores.new_zeros({scores.size(0), window_size})}, 1),
            .recent = window_size};
  }
};

}  // namespace kvbench::presses

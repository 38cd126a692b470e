#pragma once

#include "presses/registry/registry.h"

namespace kvbench::presses {

// The parameters that Cold Compress's prompt compressors and decode caches share.
struct ColdOptions {
  std::string strategy = "recent_global";
  int64_t n_sink = 1;
  int64_t n_recent = 10;

  void declare(PressParams& params) {
    params.add("strategy", strategy,
               {"recent_global", "full", "random", "keep_it_odd", "l2", "heavy_hitter"},
               "What is kept besides the protected tokens.");
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are never evicted.");
    params.add("n_recent", n_recent, at_least(0),
               "The number of newest tokens that are never evicted.");
  }

  // `recent` is how many of the newest tokens the strategy protects.
  void require_room(std::string_view press, int64_t budget, int64_t recent, bool one_spare) const {
    const int64_t guarded = n_sink + recent;
    if (strategy == "full" || budget >= guarded + (one_spare ? 1 : 0)) return;
    throw InputError("{}: the budget of {} must be {} the {} protected tokens ({} sink, {} recent)",
                     press, budget, one_spare ? "above" : "at least", guarded, n_sink, recent);
  }
};

}  // namespace kvbench::presses

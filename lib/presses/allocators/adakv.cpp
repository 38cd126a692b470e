#include "presses/allocators/head_shares.h"
#include "presses/core/allocator.h"

namespace kvbench::presses {
namespace {

struct AdaKv : Allocator, HeadShares {
  void declare(PressParams& params) override {
    params.add_scorer("press", press, "Whose scores the heads compete with.");
    HeadShares::declare(params);
  }

  [[nodiscard]] PressTraits traits() const override {
    PressTraits merged = Press::traits();
    merged.uneven_heads = true;
    return merged;
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return keep_all(layer);
    const Ranking& ranking = layer.ranking(*press, budget);
    return {.kept = winners(ranking, count),
            .ranks = ranking.ranks,
            .warnings = pinning_warnings(ranking.pinned, count)};
  }
};

const RegisterPress<AdaKv> kAdaKv{
    {.name = "adakv",
     .summary = "Shares a layer's budget among its heads by their scores.",
     .source = "arXiv 2407.11550",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "With alpha_safeguard=0 a head still keeps its best entry."},
     .example = "adakv(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses

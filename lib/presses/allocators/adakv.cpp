#include "presses/allocators/head_shares.h"

namespace kvbench::presses {
namespace {

struct AdaKv : Press, HeadShares {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer whose scores the heads compete with.");
    HeadShares::declare(params);
  }

  void describe(Parts& parts) const override {
    parts.scorer = press.get();
    parts.uneven_heads = true;
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return press->select(layer, budget);
    const Ranking& ranking = layer.ranking(*press, budget);
    return {.kept = winners(ranking, count),
            .ranks = ranking.ranks,
            .scorer = press,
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

#include "presses/allocators/head_shares.h"
#include "presses/core/critical_scores.h"

namespace kvbench::presses {
namespace {

struct CriticalAdaKv : Press, HeadShares, CriticalScores {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer whose scores the heads compete with.");
    HeadShares::declare(params);
    CriticalScores::declare(params);
  }

  void describe(Parts& parts) const override { parts.uneven_heads = true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t count = budget.kept(layer.tokens());
    if (count == layer.tokens()) return keep_all(layer);
    const Ranking& ranking = layer.ranking(*press, budget);
    const Tensor shares = winners(ranking, count).sum(1, /*keepdim=*/true);
    const Tensor first_stage = shares.to(at::kFloat)
                                   .mul(first_stage_ratio)
                                   .to(at::kLong)
                                   .clamp_min(alpha_safeguard > 0 ? floor(count) : 0);
    const Tensor ranks = rank_descending(weighed(layer, *press, budget, first_stage));
    return {.kept = ranks.lt(shares),
            .ranks = ranks,
            .warnings = pinning_warnings(ranking.pinned, count)};
  }
};

const RegisterPress<CriticalAdaKv> kCriticalAdaKv{
    {.name = "critical_adakv",
     .summary = "Gives each head the count that adakv would, and fills it as criticalkv does.",
     .source = "arXiv 2502.03805",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "With alpha_safeguard=0 a head still keeps one entry.",
                    "A learned scorer works inside it, since its artefact is loaded."},
     .example = "critical_adakv(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses

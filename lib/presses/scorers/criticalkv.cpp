#include "presses/core/critical_scores.h"

namespace kvbench::presses {
namespace {

struct CriticalKv : Scorer, CriticalScores {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press,
                      "The scorer whose scores are weighted. They should be attention weights.");
    CriticalScores::declare(params);
  }

  Scores score(LayerView& layer, WatchedBudget budget) const override {
    const double share = budget->exact_kept(layer.tokens()) * first_stage_ratio;
    const int64_t first_stage = std::max<int64_t>(first_stage_ratio > 0 ? 1 : 0, share);
    return {
        weighed(layer, *press, *budget, at::full({1}, first_stage, at::device(layer.device())))};
  }
};

const RegisterPress<CriticalKv> kCriticalKv{
    {.name = "criticalkv",
     .summary = "Keeps a scorer's best entries, and fills the rest of the budget by scores that "
                "are weighted by each value's effect on the output.",
     .source = "arXiv 2502.03805",
     .example = "criticalkv(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses

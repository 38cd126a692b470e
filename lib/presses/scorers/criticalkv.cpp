#include "presses/core/critical_scores.h"

namespace kvbench::presses {
namespace {

struct CriticalKv : BudgetScorer, CriticalScores {
  ScorerPtr press;

  void declare(PressParams& params) override {
    params.add_scorer("press", press,
                      "Whose scores are weighed. They should be attention weights.");
    CriticalScores::declare(params);
  }

  [[nodiscard]] bool reads_queries() const override { return press->reads_queries(); }
  [[nodiscard]] bool reads_hidden() const override { return press->reads_hidden(); }
  [[nodiscard]] bool reads_every_row() const override { return press->reads_every_row(); }
  [[nodiscard]] TokenFloor token_floor() const override { return press->token_floor(); }

  Scores score_at(LayerView& layer, const Budget& budget) const override {
    const double share = budget.exact_kept(layer.tokens()) * first_stage_ratio;
    const int64_t first_stage = std::max<int64_t>(first_stage_ratio > 0 ? 1 : 0, share);
    return {weighed(layer, *press, budget, at::full({1}, first_stage, at::device(layer.device())))};
  }
};

const RegisterPress<CriticalKv> kCriticalKv{
    {.name = "criticalkv",
     .summary =
         "Keeps a scorer's best, then weighs the rest by their values' effect on the output.",
     .source = "arXiv 2502.03805",
     .example = "criticalkv(snapkv)"}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct StreamingLlm : Scorer {
  int64_t n_sink = 4;

  void declare(PressParams& params) override {
    params.add("n_sink", n_sink, at_least(0), "The number of first tokens that are always kept.");
  }

  [[nodiscard]] Inputs reads() const override { return {.floor = {n_sink, "n_sink"}}; }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    require_enough_tokens(layer);
    return {.values = layer.indices().unsqueeze(0).to(at::kDouble), .sinks = n_sink};
  }

  // As in kvpress, wrappers see 1 for what the budget keeps and 0 for the rest.
  Tensor plain_scores(LayerView& layer, const Budget& budget) const override {
    return layer.ranking(*this, budget).ranks.lt(budget.kept(layer.tokens())).to(at::kDouble);
  }
};

const RegisterPress<StreamingLlm> kStreamingLlm{
    {.name = "streaming_llm",
     .summary = "Keeps the first few tokens and the newest, at their original positions.",
     .source = "arXiv 2309.17453"}};

}  // namespace
}  // namespace kvbench::presses

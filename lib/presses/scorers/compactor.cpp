#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Compactor : BudgetScorer {
  int64_t sink_size_start = 8;
  int64_t sink_size_end = 4;
  int64_t chunk_size = 256;
  int64_t sketch_dimension = 48;
  std::optional<double> blending;

  void declare(PressParams& params) override {
    params.add("sink_size_start", sink_size_start, between(0, 1 << 30),
               "Leading tokens that are always kept.");
    params.add("sink_size_end", sink_size_end, between(0, 1 << 30),
               "The last tokens, which are always kept.");
    params.add("chunk_size", chunk_size, at_least(1), "That of non_causal_attention.");
    params.add("sketch_dimension", sketch_dimension, between(1, 1024), "That of leverage.");
    params.add("blending", blending, at_least(0), "The weight of leverage; by default the ratio.");
  }

  [[nodiscard]] bool reads_queries() const override { return true; }
  [[nodiscard]] bool reads_every_row() const override { return true; }
  [[nodiscard]] TokenFloor token_floor() const override {
    return {sink_size_start + sink_size_end, "sink_size_start + sink_size_end"};
  }

  Scores score_at(LayerView& layer, const Budget& budget) const override {
    require_enough_tokens(layer);
    const int64_t set_aside = sink_size_start + sink_size_end;
    LayerView& middle = layer.narrowed(sink_size_start, layer.tokens() - set_aside);
    const auto term = [&](std::string_view scorer, int64_t argument) {
      const std::string call = fmt::format("{}({})", scorer, argument);
      return make_scorer_from_call(call)->plain_scores(middle, budget);
    };
    const Tensor blend = term("leverage", sketch_dimension)
                             .mul(blending.value_or(budget.evicted_share(layer.tokens())))
                             .add(term("non_causal_attention", chunk_size));

    const Tensor scores = blend.max().repeat({layer.heads(), layer.tokens()});
    scores.narrow(1, sink_size_start, middle.tokens()).copy_(blend);
    return {scores, sink_size_start, sink_size_end, /*pins_are_scored=*/true};
  }
};

const RegisterPress<Compactor> kCompactor{
    {.name = "compactor",
     .summary = "Blends leverage with non_causal_attention, which need no question.",
     .source = "arXiv 2507.08143",
     .departures = {"Those of leverage's draws and Gram matrix.",
                    "The tokens set aside win their tie with the layer's best."}}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Compactor : Scorer {
  int64_t sink_size_start = 8;
  int64_t sink_size_end = 4;
  int64_t chunk_size = 256;
  int64_t sketch_dimension = 48;
  std::optional<double> blending;

  void declare(PressParams& params) override {
    params.add("sink_size_start", sink_size_start, between(0, 1 << 30),
               "The number of first tokens that are always kept.");
    params.add("sink_size_end", sink_size_end, between(0, 1 << 30),
               "The number of last tokens that are always kept.");
    params.add("chunk_size", chunk_size, at_least(1), "The chunk_size of non_causal_attention.");
    params.add("sketch_dimension", sketch_dimension, between(1, 1024),
               "The sketch_dimension of leverage.");
    params.add("blending", blending, at_least(0),
               "The weight of leverage in the sum. By default it is the compression ratio.");
  }

  [[nodiscard]] Inputs reads() const override {
    return {.queries = true,
            .every_row = true,
            .floor = {sink_size_start + sink_size_end, "sink_size_start + sink_size_end"}};
  }

  Scores score(LayerView& layer, WatchedBudget budget) const override {
    require_enough_tokens(layer);
    const int64_t set_aside = sink_size_start + sink_size_end;
    LayerView& middle = layer.narrowed(sink_size_start, layer.tokens() - set_aside);
    const auto term = [&](std::string_view scorer, int64_t argument) {
      const std::string call = fmt::format("{}({})", scorer, argument);
      return make_scorer_from_call(call)->plain_scores(middle, *budget);
    };
    const Tensor blend = term("leverage", sketch_dimension)
                             .mul(blending.value_or(budget->evicted_share(layer.tokens())))
                             .add(term("non_causal_attention", chunk_size));

    const Tensor scores = blend.max().repeat({layer.heads(), layer.tokens()});
    scores.narrow(1, sink_size_start, middle.tokens()).copy_(blend);
    return {scores, sink_size_start, sink_size_end, /*pins_are_scored=*/true};
  }
};

const RegisterPress<Compactor> kCompactor{
    {.name = "compactor",
     .summary = "Adds the scores of leverage and non_causal_attention, neither of which needs the "
                "question.",
     .source = "arXiv 2507.08143",
     .departures = {"The random draws and the Gram matrix differ as they do in leverage.",
                    "The first and last tokens get the layer's best score, as in kvpress, but here "
                    "they always win that tie."}}};

}  // namespace
}  // namespace kvbench::presses

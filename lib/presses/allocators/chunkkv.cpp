#include "presses/core/chunks.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct ChunkKv : Press {
  ScorerPtr press;
  int64_t chunk_length = 20;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer whose scores are averaged over each chunk.");
    params.add("chunk_length", chunk_length, at_least(1),
               "The number of tokens in a chunk, which stay or go together.");
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t tokens = layer.tokens();
    if (budget.kept(tokens) == tokens || tokens < chunk_length) return press->select(layer, budget);
    const Tensor means = chunk_means(press->plain_scores(layer, budget).sum(0), chunk_length);
    const int64_t chunks = budget.tokens ? std::max<int64_t>(1, *budget.tokens / chunk_length)
                                         : budget.kept(means.size(0));
    const Tensor ranks = rank_descending(means)
                             .repeat_interleave(chunk_length)
                             .narrow(0, 0, tokens)
                             .expand({layer.heads(), -1});
    const int64_t pinned = layer.ranking(*press, budget).pinned;
    return {.kept = ranks.lt(chunks),
            .ranks = ranks,
            .warnings = pinning_warnings(pinned, chunks * chunk_length)};
  }
};

const RegisterPress<ChunkKv> kChunkKv{
    {.name = "chunkkv",
     .summary = "Keeps whole chunks, the same in every head. The ratio counts chunks, and a token "
                "budget is rounded down to whole chunks.",
     .source = "arXiv 2502.00299",
     .departures = {"Layers may keep different counts, as when only some keep the short last "
                    "chunk. kvpress needs flash attention for that.",
                    "observed_attention may be the scorer."},
     .example = "chunkkv(snapkv)",
     .waives = {{Rule::kBudgetHeld, "it keeps a number of whole chunks"}},
     .keeps_fewer = "it keeps whole chunks"}};

}  // namespace
}  // namespace kvbench::presses

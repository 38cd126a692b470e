#include "presses/core/subsets.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Block : Press {
  ScorerPtr press;
  int64_t block_size = 128;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "A scorer of keys and values, such as keydiff.");
    params.add("block_size", block_size, at_least(1),
               "The number of tokens that arrive between two evictions.");
  }

  void validate() const override {
    const Inputs reads = press->parts().reads;
    if (!reads.queries && !reads.hidden) return;
    throw InputError(
        "{} reads queries or hidden states, and the entries left after a block have "
        "none; use a scorer of keys and values, such as keydiff",
        press->name());
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t tokens = layer.tokens();
    const int64_t count = budget.kept(tokens);
    const Tensor all = layer.indices().expand({layer.heads(), -1});
    Tensor held = all.slice(1, 0, count);
    int64_t pinned = 0;
    for (int64_t seen = count; seen < tokens;) {
      const Tensor block = all.narrow(1, seen, std::min(block_size, tokens - seen));
      seen += block.size(1);
      held = at::cat({held, block}, 1);
      LayerTensors so_far = layer.gathered(held).tensors();
      so_far.next_position -= tokens - seen;  // This gives each block its own random draws.
      LayerView part(layer.place(), so_far);
      const Ranking& ranking = part.ranking(*press, budget);
      held = held.gather(1, indices_of(ranking.ranks.lt(count), count));
      pinned = ranking.pinned;
    }
    return {.kept = layer.all_tokens().logical_not().scatter(1, held, true),
            .warnings = pinning_warnings(pinned, count)};
  }
};

const RegisterPress<Block> kBlock{
    {.name = "block",
     .summary =
         "Takes the context a block at a time, and evicts down to the budget after each block. "
         "The keys and values are those of an uncompressed prefill, as in kvpress.",
     .source = "arXiv 2504.15364",
     .departures = {"The kept entries stay in order of position, so the first are still the sinks "
                    "and the last are still the newest.",
                    "A scorer that reads queries or hidden states is refused. kvpress gives it "
                    "those of other tokens."},
     .example = "block(keydiff, block_size=32)"}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

struct Chunk : Press {
  ScorerPtr press;
  int64_t chunk_length = 1024;

  void declare(PressParams& params) override {
    params.add_scorer("press", press,
                      "The scorer, which sees each chunk as if it were the whole context.");
    params.add("chunk_length", chunk_length, at_least(1), "The number of tokens in a chunk.");
  }

  void validate() const override {
    const auto [value, parameter] = press->parts().reads.floor;
    if (chunk_length > value) return;
    throw InputError("chunk_length must be over the scorer's {} of {}, got {}", parameter, value,
                     chunk_length);
  }

  void describe(Parts& parts) const override { parts.reads.whole_context = true; }

  Selection select(LayerView& layer, const Budget& budget) const override {
    Selection selection = keep_all(layer);
    const int64_t tokens = layer.tokens();
    if (budget.kept(tokens) == tokens) return selection;
    for (int64_t first = 0, count = 0; first < tokens; first += count) {
      count = std::min(chunk_length, tokens - first);
      try {
        const Selection part =
            press->select(layer.narrowed(first, count), budget.of_part(count, tokens));
        selection.kept.narrow(1, first, count).copy_(part.kept);
        if (selection.warnings.empty()) selection.warnings = part.warnings;
      } catch (const RunError& error) {
        throw RunError("{} in the chunk from token {}", error.what(), first);
      }
    }
    return selection;
  }
};

const RegisterPress<Chunk> kChunk{
    {.name = "chunk",
     .summary = "Runs a scorer on each chunk separately, so that all chunks lose the same share.",
     .source = "kvpress's ChunkPress, after doi 10.1162/tacl_a_00716",
     .departures = {"A chunk's queries keep their own positions, and the future positions of "
                    "expected_attention start at the chunk's end. kvpress moves the queries to the "
                    "end of the context, and starts the future positions at chunk_length.",
                    "observed_attention may be the scorer."},
     .example = "chunk(keydiff, chunk_length=100)",
     .waives = {
         {Rule::kBudgetHeld, "each chunk rounds its own count down, and keeps at least 1"}}}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/decode/periodic_press.h"
#include "presses/decode/recent_passes.h"

namespace kvbench::presses {
namespace {

// Cuts back to the budget after each chunk of the context, and evicts nothing after the last.
class ChunkCuts : public CopiedPolicy<ChunkCuts> {
 public:
  ChunkCuts(const Press& press, int64_t capacity, const LayerView& first_chunk)
      : press_(&press), capacity_(capacity), chunk_(*press.parts().scorer, first_chunk) {}

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    if (pass.entries.first_position >= chunk_.place().context_tokens) return;
    chunk_.add(pass);
    if (cache.longest_head() > capacity_) {
      LayerView layer = chunk_.view(cache);
      const Selection selection = press_->select(layer, {.tokens = capacity_});
      if (warnings_.empty()) warnings_ = selection.warnings;
      cache.retain(flags_by_slot(cache, selection.kept));
    }
    chunk_.clear();
  }

  [[nodiscard]] std::vector<std::string> warnings() const override { return warnings_; }

 private:
  const Press* press_;
  int64_t capacity_;
  RecentPasses chunk_;
  std::vector<std::string> warnings_;
};

struct Chunked : Press {
  PressPtr press;
  int64_t chunk = 512;

  void declare(PressParams& params) override {
    params.add_press("press", press, "A press that gives scores, or adakv over one.");
    params.add("chunk", chunk, at_least(1),
               "The number of tokens between two cuts. A head holds at most this many entries "
               "more than its budget.");
  }

  void validate() const override { require_cache_scorer("press", *press); }

  void describe(Parts& parts) const override {
    parts.policy = PolicyInfo{.ends_with_context = true};
    parts.chunked_prefill = [this](const model::Manifest&, int64_t tokens, const Budget& budget) {
      return ChunkedPrefill{.first_tokens = budget.kept(tokens) < tokens ? chunk : tokens,
                            .chunk = chunk};
    };
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t context_tokens = layer.place().context_tokens;
    if (layer.next_position() >= context_tokens) return press->select(layer, budget);
    const int64_t capacity = budget.capacity(context_tokens);
    Selection selection = press->select(layer, {.tokens = capacity});
    selection.policy = std::make_shared<ChunkCuts>(*press, capacity, layer);
    return selection;
  }
};

const RegisterPress<Chunked> kChunked{
    {.name = "chunked",
     .summary = "Prefills the context in chunks and cuts back to the budget after each, with any "
                "scorer. The full cache never exists, so the peak of memory falls too.",
     .source = "kvbench's own design",
     .example = "chunked(keydiff, chunk=128)"}};

}  // namespace
}  // namespace kvbench::presses

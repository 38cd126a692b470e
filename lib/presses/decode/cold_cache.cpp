#include "kernels/rows.h"
#include "presses/core/cold_options.h"
#include "presses/decode/attention_history.h"

namespace kvbench::presses {
namespace {

// A fixed number of slots. Once they are full, each token overwrites one before it attends.
class SlotCache : public CopiedPolicy<SlotCache> {
 public:
  SlotCache(ColdOptions options, int64_t capacity, AttentionHistory history, Random random)
      : options_(std::move(options)), capacity_(capacity), history_(history), random_(random) {}

  [[nodiscard]] Needs needs() const override {
    return {.weights = uses("heavy_hitter"), .single_tokens = true};
  }

  void start(cache::RaggedCache& cache, int64_t planned_tokens) override {
    cache.limit_growth(capacity_);
    if (uses("heavy_hitter")) history_.start(cache, planned_tokens);
  }

  void admit(cache::RaggedCache& cache, const Pass& pass) override {
    const int64_t length = cache.longest_head();
    Tensor indices;
    if (length < capacity_) {
      cache.place(pass.entries, std::vector(cache.head_count(), length));
      indices = cache.positions().new_full({cache.head_count()}, length, at::kLong);
    } else {
      const Tensor positions = cache.by_head(cache.positions());
      const int64_t recent = uses("recent_global") ? 0 : options_.n_recent;
      const Tensor spared =
          positions.lt(options_.n_sink).logical_or_(positions.ge(pass.last_position() - recent));
      indices = worth(cache, positions).masked_fill(spared, kInfinity).argmin(1);
      cache.overwrite(pass.entries, indices);
    }
    if (!uses("l2")) return;
    const Tensor lengths = kernels::norms(pass.entries.keys.narrow(0, pass.entries.first_row, 1));
    cache.by_head(cache.state()).scatter_(1, indices.view({-1, 1, 1}), lengths.view({-1, 1, 1}));
  }

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    if (uses("heavy_hitter")) history_.observe(cache, pass.weights);
  }

 private:
  [[nodiscard]] bool uses(std::string_view strategy) const { return options_.strategy == strategy; }

  // [heads, length]. The entry that is worth least is overwritten.
  Tensor worth(const cache::RaggedCache& cache, const Tensor& positions) {
    if (uses("l2")) return cache.by_head(cache.state()).squeeze(2).neg();
    if (uses("heavy_hitter")) return cache.by_head(AttentionHistory::means(cache));
    if (uses("keep_it_odd")) return positions.remainder(2).to(at::kFloat);
    if (uses("recent_global")) return positions.to(at::kDouble);
    return draw_uniform(random_, positions.size(1), positions.device()).expand_as(positions);
  }

  ColdOptions options_;
  int64_t capacity_;
  AttentionHistory history_;
  Random random_;
};

struct ColdCache : Press, ColdOptions {
  std::string prompt_word;
  ScorerPtr prompt;
  int64_t history = 0;
  bool thresholding = false;

  void declare(PressParams& params) override {
    ColdOptions::declare(params);
    params.add_word_or_scorer(
        "prompt", prompt_word, {"feed"}, prompt,
        "The scorer that compresses the context. By default it is cold_prompt with the same "
        "strategy. With feed, the context goes through the decoding rule one token at a time.");
    params.add(
        "history", history, between(0, 1 << 16),
        "The number of latest steps whose attention heavy_hitter averages. 0 means all steps.");
    params.add("thresholding", thresholding,
               "Whether heavy_hitter counts only if a weight reaches that of uniform attention, "
               "and not its size.");
  }

  void validate() const override {
    if (strategy == "full" && prompt_word == "feed") {
      throw InputError("prompt=feed needs a strategy that evicts, and full does not");
    }
  }

  void describe(Parts& parts) const override {
    if (strategy != "full") parts.policy = PolicyInfo{};
    if (prompt_word != "feed") return;
    parts.chunked_prefill = [](const model::Manifest&, int64_t tokens, const Budget& budget) {
      return ChunkedPrefill{.first_tokens = std::max<int64_t>(1, budget.capacity(tokens) - 1)};
    };
  }

  void check_budget(int64_t budget) const {
    require_room(name(), budget, strategy == "recent_global" ? 0 : n_recent, /*one_spare=*/true);
  }

  void check(const model::Manifest& model, const Budget& budget) const override {
    if (budget.tokens) check_budget(*budget.tokens);
    if (prompt_word.empty()) compressor()->check(model, budget);
  }

  [[nodiscard]] ScorerPtr compressor() const {
    if (prompt) return prompt;
    return make_scorer_from_call(
        fmt::format("cold_prompt({}, n_sink={}, n_recent={})", strategy, n_sink, n_recent));
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t capacity = budget.capacity(layer.place().context_tokens);
    check_budget(capacity);
    Selection selection = compressor()->select(layer, {.tokens = capacity});
    if (strategy == "full") return selection;
    if (strategy == "l2") selection.state = kernels::norms(layer.stored_keys()).unsqueeze(2);
    if (strategy == "heavy_hitter") selection.state = layer.column_means().unsqueeze(2);
    selection.policy =
        std::make_shared<SlotCache>(static_cast<const ColdOptions&>(*this), capacity,
                                    AttentionHistory(history, thresholding), layer.random(*this));
    return selection;
  }
};

const RegisterPress<ColdCache> kColdCache{
    {.name = "cold_cache",
     .summary = "Holds a fixed number of entries while decoding, as Cold Compress's caches do. "
                "Each new token overwrites the least valued entry.",
     .source = "AnswerDotAI/cold-compress",
     .departures = {"A protected token is never evicted, whatever its score.",
                    "An unlimited history is history=0, where the original writes 1. It can be "
                    "combined with thresholding.",
                    "Any value of prompt can be combined with any strategy, and feed is used only "
                    "if it is asked for."}}};

}  // namespace
}  // namespace kvbench::presses

#include "kernels/rows.h"
#include "presses/core/cold_options.h"
#include "presses/decode/attention_history.h"

namespace kvbench::presses {
namespace {

// A fixed number of slots. Once they are full, each token overwrites one before it attends.
class SlotCache : public DecodePolicy {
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

  // [heads, length]: the least goes.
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
    params.add_word_or_scorer("prompt", prompt_word, {"feed"}, prompt,
                              "What cuts the context down: by default the matching cold_prompt; "
                              "feed passes it through the decode rule token by token.");
    params.add("history", history, between(0, 1 << 16),
               "For heavy_hitter: the observations averaged; 0 for all.");
    params.add("thresholding", thresholding,
               "For heavy_hitter: observe only whether a weight reaches the uniform one.");
  }

  void validate() const override {
    if (strategy == "full" && prompt_word == "feed") {
      throw InputError("prompt=feed needs a strategy that evicts, and full does not");
    }
  }

  [[nodiscard]] PressTraits traits() const override {
    return {.evicts_while_decoding = strategy != "full", .feeds_context = prompt_word == "feed"};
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

  [[nodiscard]] Feed feed(const model::Manifest& /*model*/, int64_t context_tokens,
                          const Budget& budget) const override {
    return {.prefilled = std::max<int64_t>(1, budget.capacity(context_tokens) - 1), .step = 1};
  }

  Selection select(LayerView& layer, const Budget& budget) const override {
    const int64_t capacity = budget.capacity(layer.place().context_tokens);
    check_budget(capacity);
    Selection selection = compressor()->select(layer, {.tokens = capacity});
    if (strategy == "full") return selection;
    if (strategy == "l2") selection.state = kernels::norms(layer.stored_keys()).unsqueeze(2);
    if (strategy == "heavy_hitter") selection.state = layer.column_means().unsqueeze(2);
    const SlotCache fresh(static_cast<const ColdOptions&>(*this), capacity, {history, thresholding},
                          layer.random(*this));
    selection.policy = [fresh] { return std::make_unique<SlotCache>(fresh); };
    return selection;
  }
};

const RegisterPress<ColdCache> kColdCache{
    {.name = "cold_cache",
     .summary = "Cold Compress's decode caches: each new token overwrites the least valued slot.",
     .source = "AnswerDotAI/cold-compress",
     .departures = {"A protected token is never evicted, whatever its score.",
                    "history=0 is unlimited, which the original spells 1, also with thresholding.",
                    "Any prompt compressor goes with any cache, and feed is never forced."}}};

}  // namespace
}  // namespace kvbench::presses

#include "presses/decode/recent_passes.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {
namespace {

// Each entry's state is 1 if it is to go when it leaves the window.
class DelayedEviction : public CopiedPolicy<DelayedEviction> {
 public:
  DelayedEviction(const Scorer& scorer, double threshold, int64_t window, RecentPasses recent)
      : scorer_(scorer), threshold_(threshold), window_(window), recent_(std::move(recent)) {}

  void update(cache::RaggedCache& cache, const Pass& pass) override {
    recent_.add(pass);
    LayerView newest = recent_.view(pass.entries);
    const Tensor is_low = scorer_.plain_scores(newest, {}).lt(threshold_);
    recent_.clear();
    const Tensor marks = cache.state().select(1, 0);
    for (int64_t head = 0; head < cache.head_count(); ++head) {
      cache.of_head(marks, head).slice(0, -newest.tokens()).copy_(is_low[head]);
    }
    cache.discard(marks.logical_and(cache.positions().le(pass.last_position() - window_)));
  }

 private:
  const Scorer& scorer_;
  double threshold_;
  int64_t window_;
  RecentPasses recent_;
};

struct Dms : Press {
  ScorerPtr press;
  std::optional<double> threshold;
  int64_t sliding_window_size = 128;
  bool decoding = false;

  void declare(PressParams& params) override {
    params.add_scorer("press", press, "The scorer whose scores are compared with the threshold.");
    params.add(
        "threshold", threshold, Range{},
        "Entries that score less are evicted. kvpress's leaderboard has -3 to -6 for kvzap.");
    params.require();
    params.add("sliding_window_size", sliding_window_size, between(0, 1 << 30),
               "The number of newest tokens that stay whatever they score.");
    params.add("decoding", decoding,
               "Whether it also evicts while decoding. The tokens of each pass are then scored on "
               "their own.");
  }

  void validate() const override {
    if (!threshold) throw InputError("threshold must be a number");
    if (decoding && press->parts().reads.queries) {
      throw InputError(
          "with decoding=true each new token is scored alone, and {} needs others to attend to",
          press->name());
    }
  }

  void describe(Parts& parts) const override {
    parts.takes_budget = false;
    parts.uneven_heads = true;
    if (decoding) parts.policy = PolicyInfo{};
  }

  Selection select(LayerView& layer, const Budget& /*budget*/) const override {
    const Tensor is_low = press->plain_scores(layer, {}).lt(*threshold);
    const Tensor is_recent = layer.indices().ge(layer.tokens() - sliding_window_size);
    Selection selection{.kept = is_low.logical_not().logical_or(is_recent),
                        .ranks = layer.ranking(*press, {}).ranks};
    if (!decoding) return selection;
    selection.state = is_low.to(at::kFloat).unsqueeze(2);
    selection.policy = std::make_shared<DelayedEviction>(*press, *threshold, sliding_window_size,
                                                         RecentPasses(*press, layer));
    return selection;
  }
};

const RegisterPress<Dms> kDms{
    {.name = "dms",
     .summary = "Evicts each entry that scores below a threshold, once it has left the window of "
                "the newest tokens.",
     .source = "arXiv 2506.05345: its rule for inference, without its trained evictor",
     .departures = {"Entries are really freed, where kvpress masks them.",
                    "Evictions while decoding do not carry over to the next question."},
     .example = "dms(keydiff, threshold=-0.1, sliding_window_size=16)",
     .waives = {{Rule::kNoEmptyHead, "only its window is sure to stay in a head"}}}};

}  // namespace
}  // namespace kvbench::presses
